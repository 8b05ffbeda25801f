"""Tests of the verdict on a replayed policy."""

import numpy as np
import pytest

from coldaisle.placement.replay.verdict import judge_policy

UNCHANGED = {
    "hot_node_hours": 1000,
    "energy_kwh": 1000,
    "cooling_kwh": 300,
    "edp_js": 1000,
    "mean_wait_s": 0,
    "predicted_change_kwh": 0,
    "predicted_change_js": 0,
}


def judge(policy, recorded=(), first_fit=()):
    """Judge a policy whose metrics, like those of the baselines, have no uncertainty."""

    def metrics(changes):
        return {
            name: np.full(9, value, float) for name, value in (UNCHANGED | dict(changes)).items()
        }

    baselines = {"recorded": metrics(recorded), "first_fit": metrics(first_fit)}
    return judge_policy("installed", metrics(policy), baselines, 0, 1000)


@pytest.mark.parametrize(
    ("worse", "named"), [("recorded", "without steering"), ("first_fit", "the recorded placement")]
)
def test_the_sentence_gives_the_smaller_of_the_two_gains(worse, named):
    verdict, text = judge({"hot_node_hours": 600}, **{worse: {"hot_node_hours": 2000}})
    assert verdict == "gain"
    assert (
        f"{named}, installed would have cut hot node-hours by 40% (40 to 40%), from 1,000" in text
    )


@pytest.mark.parametrize(
    ("before", "said"), [(40, "cut hot node-hours from 40 to 1."), (8, "no clear difference")]
)
def test_a_handful_of_hours_gets_no_percentage(before, said):
    base = {"hot_node_hours": before}
    text = judge({"hot_node_hours": 1}, base, base)[1]
    assert (said in text, "%" in text) == (True, False)


def test_a_gain_from_predicted_settings_is_no_gain_and_stands_apart():
    verdict, text = judge({"edp_js": 800, "predicted_change_js": -200})
    assert verdict == "no gain"
    assert text.endswith("predicted but never measured would cut EDP by 20%.")
    verdict, text = judge({"edp_js": 700, "predicted_change_js": -200})
    assert (verdict, "cut EDP by 10% (10 to 10%). Apart from that" in text) == ("gain", True)
