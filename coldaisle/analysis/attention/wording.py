"""The phrases that statuses, tickets and changes share."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from itertools import groupby
from typing import Any

import polars as pl

from coldaisle.core.days import days_between
from coldaisle.core.hostlist import fold_hostlist
from coldaisle.core.tables.signals import POWER, listed_words, signal_of

# The wording of each cause. A key is a cause, optionally followed by a space and an extent.
_CAUSE_LABELS = {
    "warm_inlet": "Warm inlet",
    "warm_inlet zone": "Warm air in a zone",
    "warm_inlet neighbours": "Warm inlet, part of rack",
    "warm_inlet rack_top": "Warm inlet, top of rack",
    "warm_inlet rack": "Warm inlet, whole rack",
    "heat_transfer": "Poor heat transfer",
    "heat_transfer one_socket": "Poor heat transfer, one socket",
    "heat_transfer gpu": "Poor heat transfer, GPU",
    "weak_fan": "Weak fan or airflow",
    "high_power": "High power for the same work",
    "chassis_position": "Warm position in the chassis",
    "suspect_sensor inlet": "Suspect inlet sensor",
    "suspect_sensor cpu": "Suspect CPU sensor",
    "suspect_sensor": "Suspect sensor",
    "unknown": "Cause unknown",
}
# The wording for a row's cause and extent together if there is one, else for its cause alone.
CAUSE_LABEL = pl.coalesce(
    key.replace_strict(_CAUSE_LABELS, default=None, return_dtype=pl.String)
    for key in (pl.col("cause") + " " + pl.col("extent"), pl.col("cause"))
).alias("label")

# The wording of each `outcome` in `repairs`.
REPAIR_OUTCOMES = {
    "worked": "The repair worked",
    "helped": "Cooler, but it was still a hotspot after the repair",
    "no_change": "No clear change was measured",
    "worse": "Hotter than before the repair",
    "too_early": "Too little data before or after the repair to tell",
}
# The wording of each `kind` in `job_waste`.
WASTE_TITLES = {
    "idle_cpus": "Cores held but idle",
    "idle_gpus": "GPUs held but idle",
    "failed": "Failed jobs",
    "timed_out": "Jobs that timed out",
}
# The wording of each intensity that is not a plain word.
INTENSITY_WORDS = {"cpu": "CPU", "cpu_memory": "CPU and memory", "gpu": "GPU"}
INTENSITY_LABEL = pl.col("intensity").replace(INTENSITY_WORDS).alias("intensity_label")
# A list of racks or slots is shortened if it has more ranges than this.
_MAX_RANGES = 8


def signal_name(component: str) -> str:
    """Return what a component's series measures, such as "CPU 2 temperature" for `cpu2`."""
    words = listed_words([component])
    return words if signal_of(component) is POWER else f"{words} temperature"


def shift_sentence(shift: Mapping[str, Any]) -> str:
    """Describe a row of `node_shifts`."""
    name, signal = signal_name(shift["signal"]), signal_of(shift["signal"])
    conditions = "at equal load" if signal.heated_by else "relative to the rest of the room"
    subject = f"Its {name}" if shift["scope"] == "node" else f"Like that of its peers, its {name}"
    change = shift["after_c"] - shift["before_c"]
    if shift["shape"] == "jump":
        verb = "rose" if change > 0 else "fell"
        day, before = shift["day"], shift["last_before_on"]
        when = (
            f"between {before} and {day}" if before and (day - before).days > 1 else f"around {day}"
        )
        return f"{subject} {verb} by {abs(change):.0f} °C {when}, {conditions}."
    return (
        f"{subject} has risen by {change:.0f} °C since {shift['day']}, {conditions}, which is"
        f" {shift['c_per_day']:.2f} °C a day."
    )


def note_offer(nodes: Sequence[str], day: date) -> str:
    """Return a sentence with the command that records a change of some nodes."""
    names = f" {shlex.quote(fold_hostlist(nodes))}" if nodes else ""
    return f"If it was deliberate, record it with `coldaisle note change{names} --at {day}`."


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 node" or "12 nodes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_names(names: Sequence[str], most: int = 3) -> str:
    """Join the first `most` names with commas, and say how many more there are."""
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown


def hours(amount: float) -> str:
    """Return a number of hours, with a decimal only if it is small."""
    return f"{amount:,.0f} hours" if amount >= 10 else f"{amount:.1f} hours"


def money(amount: float, currency: str | None, decimals: int = 0) -> str:
    """Return an amount with its currency, or with words that show it to be money."""
    return f"{amount:z,.{decimals}f} {currency or 'at local prices'}"


def natural_order(name: str) -> str:
    """Return a sort key by which r2 comes before r10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def listed(noun: str, names: Iterable[str]) -> str:
    """List racks or slots, with runs of numbers as ranges, such as "racks 1 to 4, 7"."""
    ordered = sorted(set(names), key=natural_order)
    runs = [
        [name for _, name in run]
        for _, run in groupby(
            enumerate(ordered), lambda at: int(at[1]) - at[0] if at[1].isdecimal() else at[1]
        )
    ]
    if len(runs) > _MAX_RANGES:
        return f"{count(len(ordered), noun)} between {ordered[0]} and {ordered[-1]}"
    ranges = (f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)
    return f"{noun}{'s' if len(ordered) > 1 else ''} {', '.join(ranges)}"


def room_event_sentence(event: Mapping[str, Any]) -> str:
    """Describe a row of `room_events`."""
    start, end = event["start_time"], event["end_time"]
    when = f"Between {start:%F %H:%M} UTC and {end:%F %H:%M} UTC"
    if start.time() == end.time() == time():  # Whole days, as with one reading a day.
        days = days_between(start, end)
        when = f"From {days[0]} to {days[-1]}" if len(days) > 1 else f"On {days[0]}"
    return (
        f"{when}, the warmest third of the inlets peaked at {event['peak_c']:.1f} °C or more,"
        f" against a usual {event['usual_c']:.1f} °C."
    )
