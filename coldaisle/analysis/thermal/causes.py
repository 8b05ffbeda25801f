"""The rules that explain why a node is hot, and the sentences that tell the operator.

The rules are tried in the order of `_RULES`, and the first that fits the evidence gives the cause.
The sentences call a node's peers "similar nodes", because they are read without a glossary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import isnan
from typing import NamedTuple

from coldaisle.core.tables.signals import listed_words, signal_of

from .rooms import SHARED_MARGIN_SHARE

# A fan is slow below this share of the speed that the peers' fans have at the same load.
SLOW_FAN_RATIO = 0.6
# Heat speeds a sound fan up, so a hot node's fan is to blame already below this share.
WEAK_FAN_RATIO = 0.75
# A fan is reported as stopped below this share of the peers' speed.
STOPPED_FAN_RATIO = 0.02
# Above this multiple of the peers' speed, the fans may be making up for warm inlet air.
_FAST_FAN_RATIO = 1.1
# Poor cooling adds degrees in proportion to power. If the excess near idle is at least this share
# of the excess under heavy load, it is more like a sensor's constant offset.
_FLAT_EXCESS_RATIO = 0.8
# Fans count as normal within this share of the peers' speed.
_NORMAL_FAN_SHARE = 0.15
# A CPU sensor is suspect only if the air is less than this many °C warmer than the peers'.
_NORMAL_AIR_C = 2.5
# The extents of a warm inlet that a node shares with others.
SHARED_AIR = ("rack", "rack_top", "neighbours", "zone")
POWER_ADVICE = (
    "Compare the node's BIOS power profile with that of similar nodes, look for stray processes,"
    " and test its power supply and CPUs."
)


@dataclass(frozen=True)
class Evidence:
    """The figures of one episode. Most fields are named after columns of `node_days`.

    An unknown figure is NaN, so every comparison with it is false. The rules write `not a < b`
    instead of `a >= b` where an unknown figure must also rule the cause out.
    """

    # The hot component that stands out most, its signal, and that signal's hot components.
    component: str
    family: str
    hot: list[str]
    # That component's figures in `component_days`, and the least excess among its siblings.
    excess_c: float
    threshold_c: float
    light_c: float
    basis: str
    least_c: float
    # The excess of the exhaust, and that of the CPUs near idle, both over the node's own inlet.
    exhaust_c: float
    cpu_c: float
    margin_c: float
    liquid: bool
    load_heat_c: float
    inlet_excess_c: float
    fan_ratio: float
    light_fan_ratio: float
    extra_power_w: float
    job_extra_w: float
    # The median inlet excess in the node's zone.
    zone_excess_c: float
    # The inlet excess that three quarters of the rack's nodes reach.
    rack_excess_c: float
    # The typical inlet excess at the top of the rack. It is unknown for a node that is lower down.
    top_excess_c: float
    # The inlet excess that two of the node's four nearest neighbours reach.
    neighbour_excess_c: float
    # The node's position in its chassis, and the typical excess of nodes in that position.
    position: str
    position_c: float


class Diagnosis(NamedTuple):
    """An episode's cause and extent, with the evidence and the advice as sentences."""

    cause: str
    extent: str | None
    evidence: str
    action: str


def diagnose(evidence: Evidence) -> Diagnosis:
    """Return the diagnosis of the first rule that fits, or the cause `unknown` if none does."""
    for rule in _RULES:
        if diagnosis := rule(evidence):
            return diagnosis
    return Diagnosis(
        "unknown",
        None,
        f"{_excess(evidence)} Its sensors do not show why.{_other_readings(evidence)}",
        f"Inspect the cooling of {named_part(evidence.hot)}.{_missing_readings(evidence)}",
    )


def named_part(components: list[str]) -> str:
    """Name some components of one signal, such as "GPUs 2 and 3" or "the hottest GPU"."""
    signal = signal_of(components[0])
    if components != [signal.name]:
        return listed_words(components)
    return f"the {signal.words}" if signal.shares_load else f"the hottest {signal.words}"


def _excess(evidence: Evidence) -> str:
    """Return the sentence that says which parts are hot, by how much, and against what."""
    subject, several = named_part(evidence.hot), len(evidence.hot) > 1
    others = "on similar nodes"
    if evidence.basis == "siblings":
        others = f"the node's other {signal_of(evidence.component).words}s"
    return (
        f"{subject[0].upper()}{subject[1:]} {'run up to' if several else 'runs'}"
        f" {evidence.excess_c:.1f} °C hotter than {others} at the same load."
    )


def _other_readings(evidence: Evidence) -> str:
    """Return sentences on the inlet and the fans, for a diagnosis that blames neither of them."""
    sentences = ""
    if not isnan(inlet := evidence.inlet_excess_c):
        difference = f"{abs(inlet):.1f} °C {'warmer' if inlet >= 0 else 'cooler'}"
        difference = f"{difference} than" if abs(inlet) >= 0.05 else "as warm as"
        sentences += f" Its inlet is {difference} on similar nodes."
    if evidence.liquid:
        return ""
    if evidence.fan_ratio < 1 - _NORMAL_FAN_SHARE:
        sentences += f" Its slowest fan turns at {evidence.fan_ratio:.0%} of their speed."
    elif evidence.light_fan_ratio < 1 - _NORMAL_FAN_SHARE:
        sentences += (
            f" Near idle, its slowest fan turns at {evidence.light_fan_ratio:.0%} of theirs."
        )
    return sentences


def _missing_readings(evidence: Evidence) -> str:
    """Return a sentence that names the readings which this node lacks, if any."""
    readings = {
        "the inlet": evidence.inlet_excess_c,
        "the fans": evidence.fan_ratio,
        "each CPU": evidence.least_c,
    }
    missing = [name for name, value in readings.items() if isnan(value)]
    return f" Readings of {' and '.join(missing)} would help to find the cause." if missing else ""


def _slow_fan(evidence: Evidence) -> Diagnosis | None:
    """Blame a slow fan, unless the signal is one that a fan cannot explain: inlet or power."""
    slow = evidence.fan_ratio < WEAK_FAN_RATIO
    if evidence.liquid or not slow or evidence.family in ("inlet", "power"):
        return None
    if evidence.fan_ratio < STOPPED_FAN_RATIO:
        sentence = "At least one fan has stopped."
    else:
        sentence = (
            f"The slowest fan turns at {evidence.fan_ratio:.0%} of the speed seen on similar nodes"
            " at the same load."
        )
    return Diagnosis(
        "weak_fan", None, f"{_excess(evidence)} {sentence}", "Reseat or replace the fan."
    )


def _high_power(evidence: Evidence) -> Diagnosis | None:
    """Blame the node's power draw if extra power is the signal that stands out most."""
    if evidence.family != "power":
        return None
    if isnan(evidence.extra_power_w) or evidence.job_extra_w < evidence.extra_power_w:
        watts, others = evidence.job_extra_w, "the other nodes of the same jobs"
    else:
        watts, others = evidence.extra_power_w, "similar nodes at the same CPU use"
    return Diagnosis(
        "high_power",
        None,
        f"This node draws {watts:.0f} W more than {others}. The extra power makes its CPU about"
        f" {evidence.excess_c:.1f} °C hotter.",
        POWER_ADVICE,
    )


def _warm_inlet(evidence: Evidence) -> Diagnosis | None:
    """Blame warm inlet air and say how far it extends, or else blame the inlet sensor."""
    inlet = evidence.inlet_excess_c
    if evidence.family != "inlet":
        return None
    sentence = f"The inlet air is {evidence.excess_c:.1f} °C warmer than on similar nodes."
    if evidence.rack_excess_c >= inlet / 2:
        return Diagnosis(
            "warm_inlet",
            "rack",
            f"{sentence} Most inlets in this rack are also warm, by"
            f" {evidence.rack_excess_c:.1f} °C or more.",
            "Check the rack's supply of cold air: floor tiles, doors and the nearest cooling unit.",
        )
    if evidence.top_excess_c >= inlet / 2:
        return Diagnosis(
            "warm_inlet",
            "rack_top",
            f"{sentence} It is not alone: at the top of this rack, or in this slot of all racks,"
            f" the median inlet is {evidence.top_excess_c:.1f} °C warmer.",
            "Stop exhaust air from flowing over the top of the rack: seal the top, or supply more"
            " cold air.",
        )
    if evidence.neighbour_excess_c >= inlet / 2:
        return Diagnosis(
            "warm_inlet",
            "neighbours",
            f"{sentence} At least two neighbouring inlets in the rack are also warm, by"
            f" {evidence.neighbour_excess_c:.1f} °C or more.",
            "Seal any gaps near these slots, where exhaust air can leak to the front.",
        )
    if evidence.zone_excess_c >= inlet / 2:
        return Diagnosis(
            "warm_inlet",
            "zone",
            f"{sentence} The nodes that share its air are also warm, by"
            f" {evidence.zone_excess_c:.1f} °C.",
            "Check the supply of cold air where these nodes stand, and stop exhaust air from"
            " reaching their fronts.",
        )
    # Near idle the fans cannot hide warm air, so the CPU and the exhaust must follow the inlet.
    downstream = [inlet + c for c in (evidence.cpu_c, evidence.exhaust_c) if not isnan(c)]
    may_be_hidden = evidence.liquid or evidence.fan_ratio > _FAST_FAN_RATIO
    if downstream and max(downstream) < inlet / 3 and not may_be_hidden:
        return Diagnosis(
            "suspect_sensor",
            "inlet",
            f"The inlet sensor reads {evidence.excess_c:.1f} °C higher than on similar nodes."
            " Warm air would also heat the CPU or the exhaust, but less than a third of the"
            " difference shows there.",
            "Measure the inlet air with a thermometer. If the sensor is wrong, reset the BMC or"
            " replace the sensor.",
        )
    if not isnan(evidence.neighbour_excess_c):
        sentence += " No more than one neighbour in the rack shows even half of this difference."
    elif not isnan(evidence.zone_excess_c):
        sentence += " Most nodes that share its air show under half of this difference."
    action = "Look for a missing blanking panel, or a device that blows its exhaust at this node."
    if not downstream:
        action = f"Check that the node is on, as the inlet of a stopped node reads warm. {action}"
    return Diagnosis("warm_inlet", "node", sentence, action)


def _low_airflow(evidence: Evidence) -> Diagnosis | None:
    """Blame the airflow if air warms more between inlet and exhaust than it does in the peers."""
    extra_rise = evidence.exhaust_c
    if evidence.liquid or isnan(evidence.inlet_excess_c):
        return None
    if not extra_rise >= max(evidence.margin_c, evidence.excess_c / 3):
        return None
    return Diagnosis(
        "weak_fan",
        None,
        f"From inlet to exhaust, the air warms by {extra_rise:.1f} °C more than in similar nodes at"
        " the same load. This suggests that less air flows through the node.",
        "Check the node's fans. Look for dust or cables that block the air, and for a missing"
        " baffle.",
    )


def _chassis_position(evidence: Evidence) -> Diagnosis | None:
    """Blame the chassis design if the chip would not be hot but for its node's position."""
    position_c = evidence.position_c
    warm_air = evidence.inlet_excess_c if evidence.inlet_excess_c > 0 else 0
    explained = evidence.excess_c + warm_air - position_c < max(evidence.threshold_c, position_c)
    if not (
        signal_of(evidence.component).cooled_by
        and explained
        and position_c >= SHARED_MARGIN_SHARE * evidence.margin_c
    ):
        return None
    return Diagnosis(
        "chassis_position",
        None,
        f"{_excess(evidence)} Its position in the chassis ({evidence.position}) typically adds"
        f" {position_c:.1f} °C, without which it would not be in the hot band.",
        "No repair changes a position. Give light jobs to the nodes there"
        + (
            "."
            if evidence.liquid or isnan(evidence.fan_ratio)
            else ", or speed up the chassis fans."
        ),
    )


def _suspect_cpu_sensor(evidence: Evidence) -> Diagnosis | None:
    """Blame the CPU sensor if its excess hardly depends on load and the air is not warm."""
    idle_excess = evidence.light_c
    air = [c for c in (evidence.inlet_excess_c, evidence.exhaust_c) if not isnan(c)]
    flat = evidence.family == "cpu" and idle_excess >= _FLAT_EXCESS_RATIO * evidence.excess_c
    slow_fans = any(
        ratio < 1 - _NORMAL_FAN_SHARE for ratio in (evidence.fan_ratio, evidence.light_fan_ratio)
    )
    normal_air = air and max(air) < min(_NORMAL_AIR_C, idle_excess / 4)
    if not (flat and normal_air) or slow_fans or evidence.liquid:
        return None
    return Diagnosis(
        "suspect_sensor",
        "cpu",
        f"The sensor of {named_part([evidence.component])} reads {idle_excess:.1f} °C higher than"
        " on similar nodes even near idle. With poor cooling, the difference would be much larger"
        " under load than near idle."
        f"{_other_readings(evidence)}",
        f"Compare the BMC's temperature of {named_part([evidence.component])} with the operating"
        " system's. If they differ, reset the BMC.",
    )


def _heat_transfer(evidence: Evidence) -> Diagnosis | None:
    """Blame the cooling of the hot chips, unless an unmeasured inlet may be the cause."""
    sentence, signal = _excess(evidence), signal_of(evidence.component)
    action = cooling_advice(evidence.hot, evidence.liquid, has_fans=not isnan(evidence.fan_ratio))
    if not signal.shares_load:
        return Diagnosis("heat_transfer", signal.name, sentence, action)
    # Warm air would heat every socket, so one hot socket needs no inlet reading to be explained.
    if evidence.least_c <= evidence.excess_c / 2:
        if evidence.least_c <= -evidence.excess_c / 2:
            action = f"Check that its jobs are not pinned to one {signal.words}. {action}"
        return Diagnosis(
            "heat_transfer",
            "one_socket",
            f"{sentence} Its least affected {signal.words} differs from theirs by"
            f" {evidence.least_c:+z.1f} °C.{_other_readings(evidence)}",
            action,
        )
    grows_with_load = evidence.light_c < _FLAT_EXCESS_RATIO * evidence.excess_c
    lacks_inlet = isnan(evidence.inlet_excess_c) and not evidence.liquid
    if signal.is_air or (lacks_inlet and not grows_with_load):
        return None
    extent = None if isnan(evidence.least_c) else "all_sockets"
    sentence += f" All its {signal.words}s run at least half as far over." if extent else ""
    sentence += " The difference grows with load." if grows_with_load else ""
    if lacks_inlet:
        sentence += " There are no inlet readings, so warm air cannot be ruled out."
        action = (
            f"First measure the air at the node's front, and go on only if it is cool. {action}"
        )
    return Diagnosis("heat_transfer", extent, sentence + _other_readings(evidence), action)


def cooling_advice(components: list[str], liquid: bool, has_fans: bool) -> str:
    """Return the advice for chips that are poorly cooled: by liquid, by air, or it is not known."""
    chips = ("each of " if components[1:] else "") + named_part(components)
    if liquid:
        return f"Check the coolant flow to {chips}, and reseat the cold plate."
    if has_fans:
        return f"Clean and remount the heat sink of {chips}, with fresh thermal paste."
    return f"Check the heat sink or cold plate of {chips}, and the flow of air or coolant."


_RULES: tuple[Callable[[Evidence], Diagnosis | None], ...] = (
    _slow_fan,
    _high_power,
    _warm_inlet,
    _low_airflow,
    _chassis_position,
    _suspect_cpu_sensor,
    _heat_transfer,
)
