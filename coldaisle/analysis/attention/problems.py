"""Describe each kind of problem that a node can have, in sentences that can be checked."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import Any

from coldaisle.core.tables import LIMIT_SOURCES, SENSORS_WITH_LIMITS, SIGNALS
from coldaisle.core.tables.signals import POWER, listed_words, signal_of

from ..thermal.causes import POWER_ADVICE, SHARED_AIR, STOPPED_FAN_RATIO, named_part
from .evidence import WORSENED_FOR
from .health_problems import down, fault, idle_power, slow
from .problem import Node, Problem, advice_on_cooling
from .wording import hours, shift_sentence, signal_name

# Harm is counted in hours just over a limit. A node that has just become 12 °C worse ranks with one
# that has been over a limit for two days. That harm fades while the node stays `worsened`.
_HARM_PER_DEGREE_WORSE = 4
# Throttling is harm that users already feel. It outranks a node that has just become 12 °C worse.
_THROTTLING_HARM = 50
# Each throttled hour adds this much, and one more point for each percent of the clock that it cost.
_HARM_PER_THROTTLED_HOUR = 10
# A drift is as bad as the rise that it will add in this many days.
_DRIFT_DAYS_AHEAD = 28
# A hotspot that stays under its limits does little harm, so its excess counts for little.
_HARM_PER_DEGREE_OF_EXCESS = 0.5
# No technician can mend a trait of the hardware, so it keeps only this share of that.
_TRAIT_HARM_SHARE = 0.1
# A stopped fan leaves a node with no reserve of cooling. A slow one counts for its lost share.
_FAN_HARM = 16
# A node that cannot be seen may be overheating, or not doing any work.
_ABSENT_HARM = 6
# Inlets that rose on one day are a matter of the room if they are this many.
_MIN_SHARING_NODES = 3
# A stuck sensor hides only part of a node.
_STUCK_HARM = 2

_SENSOR_NAMES = {"cpu_c": "CPU", "exhaust_c": "exhaust", "power_w": "power", "inlet_c": "inlet"}


def _absent(node: Node, as_of: date) -> Problem | None:
    if not (absence := node["absence"]) or node["down"]:
        return None
    if absence["state"] == "silent":
        last = absence["last_reading_at"]
        sentence = f"It has sent no temperature or power reading since {last:%F %H:%M} UTC"
        if stuck := node["stuck"]:
            sensors = " and ".join(_SENSOR_NAMES[column] for column in stuck["value"])
            sentence += f", apart from {sensors} readings that never change, as from a frozen BMC"
        return Problem(
            "silent",
            "No readings",
            last.date(),
            f"{sentence}.",
            "Check whether the node is up, and whether its collector reaches its BMC. If it was"
            " retired, set `in_service_until` in the inventory.",
            _ABSENT_HARM,
            "silent",
            onset=last,
        )
    sentence = f"It has reported no power, or almost none, since {absence['since']}."
    if node["inlet_c"] is not None:
        sentence += (
            f" Its inlet sensor read {node['inlet_c']:.0f} °C on the last day, which says little"
            " if the node has stopped."
        )
    action = "Check whether the node is meant to be off. If it is running, reset its BMC."
    return Problem(
        "off", "Probably switched off", absence["since"], sentence, action, _ABSENT_HARM, "off"
    )


def _throttling(node: Node, as_of: date) -> Problem | None:
    if not (found := node["throttling"]) or (node["absence"] or {}).get("state") == "off":
        return None
    parts = [part for part in ("cpu", "gpu") if found[f"{part}_throttled_h"]]
    sentences, harm = [], float(_THROTTLING_HARM)
    for part in parts:
        time, lost = found[f"{part}_throttled_h"], found[f"{part}_clock_lost_pct"]
        harm += time * (_HARM_PER_THROTTLED_HOUR + (lost or 0))
        # A CPU's counter says only that it throttled at some time between two readings.
        length = f"at times during {hours(time)}" if part == "cpu" else f"for {hours(time)}"
        days = f"from {found['since']} to {found['last_day']}"
        if found["since"] == found["last_day"]:
            days = f"on {found['since']}"
        sentences.append(f"Heat throttled a {part.upper()} {length}, {days}.")
        if lost is not None:
            sentences.append(
                f"Its clock was then {lost:.0f}% below that of unthrottled chips at the same load."
            )
    title = f"{' and '.join(part.upper() for part in parts)} throttled by heat"
    action = f"{advice_on_cooling(node, parts[-1:])} Until then, run only light jobs."
    ticket = f"throttling-{'-'.join(parts)}{'-liquid' * bool(node['liquid'])}"
    return Problem(
        "throttling", title, found["since"], " ".join(sentences), action, harm, ticket, parts
    )


def _worsened(node: Node, as_of: date) -> Problem | None:
    return rise_problem(node, node["shift"], as_of)


def rise_problem(node: Node, shift: dict[str, Any] | None, as_of: date) -> Problem | None:
    """Return a node's jump or drift as a problem, or None if it has none."""
    if not shift or node["absence"]:
        return None
    signal, sentence = signal_of(shift["signal"]), shift_sentence(shift)
    name = signal_name(signal.name)
    if shift["shape"] == "jump":
        freshness = 1 - (as_of - shift["day"]) / WORSENED_FOR
        title, degrees = f"{name} jumped", (shift["after_c"] - shift["before_c"]) * freshness
    else:
        title, degrees = f"{name} is rising", shift["c_per_day"] * _DRIFT_DAYS_AHEAD
        sentence += _projection(shift, as_of)
    if others := [name for name in shift["signals"] if name != shift["signal"]]:
        sentence += f" Its {listed_words(others)} got warmer too."
    if shift["scope"] == "fleet":
        title += f" on all {node['peers']} nodes"
        cooling = (
            "warmer coolant or less flow" if node["liquid"] else "new fan settings, clogged filters"
        )
        action = f"Look for something that these nodes share: {cooling}, or new firmware."
    elif signal is POWER:
        action = POWER_ADVICE
    elif not signal.heated_by:
        action = (
            "Look for what changed near the nodes: a blanking panel, a floor tile, a new device."
        )
    else:
        action = advice_on_cooling(node, shift["signals"])
    shares_air = not signal.heated_by and (node["rose_with"] or 0) >= _MIN_SHARING_NODES
    return Problem(
        "worsened",
        title[0].upper() + title[1:],
        shift["day"],
        sentence,
        action,
        _HARM_PER_DEGREE_WORSE * degrees,
        f"rise-{signal.name}",
        shift["signals"],
        by_air=shares_air,
        kind="room" if shares_air else None,
    )


def _projection(drift: dict[str, Any], as_of: date) -> str:
    """Say when a drift will bring the node's daily high to its limit."""
    if drift["limit_day"] is None:
        return ""
    if drift["limit_day"] <= as_of:
        return " At that rate, its daily high is at the limit by now."
    latest = drift["limit_day_latest"] or "over ten years from now"
    sentence = (
        f" If that goes on, its daily high reaches the limit on about {drift['limit_day']}"
        f" (between {drift['limit_day_earliest']} and {latest})."
    )
    if drift["signal"] == "inlet":
        sentence += " A drift of the inlet often follows the season, and then stops by itself."
    return sentence


def over_limit_sentence(over: dict[str, Any]) -> str:
    """Describe a row of `time_over_limits`."""
    part = SENSORS_WITH_LIMITS[over["part"]]
    which = f"{listed_words([over['component']])} " if over["component"] != over["part"] else ""
    # One reading a day cannot say for how many hours the limit was passed.
    time = (
        f"in {over['days']} of its daily readings"
        if over["daily"]
        else f"for {hours(over['hours'])}"
    )
    return (
        f"Its {part} was at or above {over['limit_c']:g} °C {time} from {over['first_day']} to"
        f" {over['last_day']}, and {which}reached {over['max_c']:.0f} °C. That limit comes from"
        f" {LIMIT_SOURCES[over['source']]}."
    )


def _over_limit(node: Node, as_of: date) -> Problem | None:
    if not (over := node["over"]) or (node["absence"] or {}).get("state") == "off":
        return None
    signal = SIGNALS[over["part"]]
    if signal.is_air:
        action = (
            "Check the supply of cold air to these racks, and stop exhaust air from reaching their"
            " fronts, over the top or through gaps. Where only one node of a rack is warm, look for"
            " a missing blanking panel beside it, and check its inlet sensor."
        )
    else:
        cooling = f"{'cool the loop' if node['liquid'] else 'cool it more'} or run lighter jobs"
        action = f"To keep {named_part([over['component']])} under its limit, {cooling}."
    return Problem(
        "over_limit",
        f"Over the {signal.words} limit",
        over["since"] or over["first_day"],
        over_limit_sentence(over),
        action,
        over["harm"],
        f"limit-{signal.name}{'-liquid' * bool(node['liquid'] and not signal.is_air)}",
        [over["component"]],
        by_air=signal.is_air,
    )


def hotspot_problem(node: Node, as_of: date) -> Problem | None:
    """Return the node's problem as a hotspot, or None if it is not one."""
    if not (hotspot := node["hotspot"]):
        return None
    cause, signal = hotspot["cause"], signal_of(hotspot["component"])
    problem = Problem(
        "hotspot",
        hotspot["label"],
        hotspot["since"],
        hotspot["evidence"],
        hotspot["action"],
        _HARM_PER_DEGREE_OF_EXCESS * hotspot["excess_c"],
        f"{cause}-{signal.name}{'-liquid' * bool(node['liquid'] and not signal.is_air)}",
        hotspot["components"],
    )
    if hotspot["extent"] in SHARED_AIR:
        return replace(problem, title="Warm air", ticket="air", by_air=True, kind="room")
    if cause == "chassis_position":
        harm = _TRAIT_HARM_SHARE * problem.harm
        return replace(problem, ticket=f"position-{node['peers']}", kind="fleet", harm=harm)
    if cause == "heat_transfer":
        return replace(problem, title=f"Poorly cooled {signal.words}")
    return problem


def _slow_fan(node: Node, as_of: date) -> Problem | None:
    diagnosed = hotspot_cause(node) == "weak_fan"
    if not (fan := node["fan"]) or diagnosed or node["absence"]:
        return None
    if fan["value"] < STOPPED_FAN_RATIO:
        title, sentence = "Stopped fan", "At least one of its fans reads zero."
    else:
        title = "Slow fan"
        sentence = f"Its slowest fan turns at {fan['value']:.0%} of the speed on similar nodes."
    action = 'Check the fan. If none is fitted there, map the sensor to "ignore" under [sensors].'
    return Problem(
        "slow_fan",
        title,
        fan["since"],
        sentence,
        action,
        _FAN_HARM * (1 - fan["value"]),
        title.lower(),
    )


def _stuck(node: Node, as_of: date) -> Problem | None:
    if not (stuck := node["stuck"]) or node["absence"]:
        return None
    sensors = " and ".join(_SENSOR_NAMES[column] for column in stuck["value"])
    return Problem(
        "stuck",
        f"Unchanging {sensors} reading",
        stuck["since"],
        f"Its {sensors} reading did not change during its last day, so the sensor may be stuck.",
        "Compare the reading with another source. If it is wrong, reset the node's BMC.",
        _STUCK_HARM,
        f"stuck-{'-'.join(stuck['value'])}",
    )


def hotspot_cause(node: Node) -> str | None:
    """Return the likely cause of the node's heat, or None if it is not a hotspot."""
    return node["hotspot"]["cause"] if node["hotspot"] else None


# In the order of `STATUSES`.
RULES: tuple[Callable[[Node, date], Problem | None], ...] = (
    down,
    fault,
    _absent,
    slow,
    _throttling,
    _worsened,
    _over_limit,
    hotspot_problem,
    _slow_fan,
    idle_power,
    _stuck,
)
