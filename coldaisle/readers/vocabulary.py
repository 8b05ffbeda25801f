"""The mapping from vendors' sensor names to columns, by the rules in sensors.toml."""

import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

from coldaisle.core.tables.readings import ROOM_MEASURES, sensor_column

from .units import Unit, parse_unit, split_unit

# The rank of a sensor whose name is unknown, and whose column is inferred from its part and unit.
INFERRED = 10_000
# The `form` of a column that holds a version, which is text.
VERSION = "version"
# For each part of a node, the column that each quantity measured on it belongs to.
_COLUMNS_OF_PARTS = {
    "cpu": {"c": "cpu_c", "w": "cpu_power_w", "pct": "cpu_pct", "mhz": "cpu_mhz"},
    "gpu": {"c": "gpu_c", "w": "gpu_power_w", "pct": "gpu_pct", "mhz": "gpu_mhz"},
    "dimm": {"c": "mem_c", "w": "mem_power_w"},
    "fan": {"rpm": "fan_rpm", "pct": "fan_pct"},
    "psu": {"w": "power_w"},
    "inlet": {"c": "inlet_c"},
    "exhaust": {"c": "exhaust_c"},
    "node": {"w": "power_w"},
}
# The part of a series that no node reports, and what a node's sensors measure there.
NO_NODE = "facility"
_WITHOUT_NODE = {
    "coolant_in_c": "water_supply_c",
    "coolant_out_c": "water_return_c",
    "coolant_flow_lpm": "water_flow_lpm",
    "coolant_leak": "water_leak",
}
# Names that give only the quantity, and leave it to the part to say what is measured.
_BARE_NAMES = {
    "c": "(core)?temp(erature)?",
    "w": "(consumed)?(power|pwr)(draw|usage|consumption)?|watts",
    "pct": "usage|use|util|utili[sz]ation",
    "mhz": "clock|freq|frequency",
}
_AIR_WORDS = "air|zone|panel|sys(?:tem)?|systemboard|chassis|server|node|left|right|mid(?:dle)?"
# For each part, the words that an unknown name may have besides `_PLAIN_WORDS` and its number. Any
# other word may make it something else: a limit, a total, or the air or the memory beside the part.
_WORDS_OF_PARTS = {
    "cpu": "cpu|proc(?:essor)?|socket|package|pkg|core|die|p",
    "gpu": "gpu|accel(?:erator)?|graphics|card|sxm|oam|core|die|edge",
    "psu": "psu?|supply|feed|ac|in(?:put)?|pin",
    "inlet": f"in(?:let|take)?|front|amb(?:ient)?|{_AIR_WORDS}",
    "exhaust": f"out(?:let)?|exhaust|exit|rear|back|{_AIR_WORDS}",
    "node": "sys(?:tem)?|node|server|platform|total|ac|in(?:put)?",
}
_PLAIN_WORDS = "temp(?:erature)?|tmp|t|power|pwr|watts|consum(?:ed|ption)|draw|usage|sensor|reading"
# A node has too few parts of one kind to need longer numbers.
_MAX_NUMBER_CHARS = 24


class SensorName(NamedTuple):
    """All that an input says about which sensor a reading comes from.

    `sensor` names the quantity as the input spells it. `part` is `NO_NODE` or a key of
    `_COLUMNS_OF_PARTS`, and `number` says which such part it is. All but `sensor` may be empty.
    """

    sensor: str
    unit: str = ""
    part: str = ""
    number: str = ""

    def __str__(self) -> str:
        details = " ".join(word for word in self[1:] if word not in ("", NO_NODE))
        return f"{self.sensor} [{details}]" if details else self.sensor


@dataclass(frozen=True)
class Sensor:
    """A recognised sensor: the column that it fills, and the unit of its readings.

    If two sensors fill the same column, the reading of the one with the lower `rank` is used.
    `form` is empty unless the column has to be worked out, as from a counter. `limit_c` is its
    own default limit, if it needs another than its signal's. A reading of `absent` means that the
    hardware has no such sensor. `on_node` is its column if it comes with a node's readings.
    """

    column: str
    unit: Unit
    rank: int
    form: str = ""
    limit_c: float | None = None
    absent: float | None = None
    on_node: str = ""

    @property
    def summary(self) -> str:
        """Return the column that sums up the sensor's own, such as `cpu_c` for `cpu1_c`."""
        declared = sensor_column(self.column)
        return declared.name if declared else self.column

    @property
    def is_room_sensor(self) -> bool:
        """Return whether the sensor measures the room rather than a node."""
        return any(measure.name == self.column for measure in ROOM_MEASURES)

    @property
    def valid_range(self) -> tuple[float, float]:
        """Return the lowest and highest possible readings, in the column's unit."""
        declared = sensor_column(self.column)
        if declared and declared.members and declared.name != self.column:
            return declared.members.valid or declared.valid or (-math.inf, math.inf)
        return (declared and declared.valid) or (-math.inf, math.inf)

    def __str__(self) -> str:
        if self.form and self.form != VERSION:
            return f"{self.column}, worked out"
        return self.column if self.unit == Unit(self.unit.base) else f"{self.column}, converted"


@dataclass(frozen=True)
class Ignored:
    """A sensor name that is not read, and the reason."""

    reason: str

    def __str__(self) -> str:
        return f"ignored: {self.reason}"


# The keys of a rule that are fields of `Sensor`.
_TRAITS = ("form", "limit_c", "absent", "on_node")
# A longer name is treated as unknown, and is not matched against the rules.
_MAX_NAME_CHARS = 200
UNKNOWN = Ignored("unknown sensor name; add it under [sensors] to read it")
NO_UNIT = Ignored("its unit is not stated; add one to the name, such as (kW), (EUR/MWh) or (g/kWh)")


@lru_cache(maxsize=2**14)
def normalise_name(name: str) -> str:
    """Remove case, spaces and punctuation from a name, so that `Job ID` matches `job_id`."""
    return re.sub(r"[\W_]", "", name.casefold())


def look_up_sensor(
    name: str, site_names: Mapping[str, str], unit: str = "", part: str = "", number: str = ""
) -> Sensor | Ignored:
    """Return the sensor that a name stands for, or the reason why the name is ignored.

    `site_names` holds the site's [sensors] settings, which take priority over the built-in rules.
    The other arguments are those of `SensorName`.
    """
    if part == NO_NODE:
        found = look_up_sensor(name, site_names, unit)
        if isinstance(found, Sensor) and found.column in _WITHOUT_NODE:
            return replace(found, column=_WITHOUT_NODE[found.column])
        return found
    # LDMS can add `.value` to each name.
    label, unit_in_name = split_unit(name.removesuffix(".value"))
    known_unit = parse_unit(unit or unit_in_name)
    if own := _site_sensor([f"{part}{number} {label}", name, label], site_names, known_unit):
        return _numbered(own, part, number)
    if (unit or unit_in_name) and not known_unit:
        return Ignored(f"its unit, {unit or unit_in_name}, is unknown")
    found = _match_rules(label, known_unit, part)
    if part:
        found = _on_part(found, normalise_name(label), known_unit, part)
    if found is UNKNOWN and known_unit == Unit("rpm") and normalise_name(label).isascii():
        # Nothing else in a node turns, apart from the pumps and disks that the rules ignore.
        found, number = Sensor("fan_rpm", Unit("rpm"), INFERRED - 1), number or label
    found = _numbered(found, part, number)
    if part == "gpu" and isinstance(found, Sensor):
        return _site_sensor([found.column], site_names, found.unit) or found
    return found


def is_of_room(name: str, site_names: Mapping[str, str], unit: str = "", part: str = "") -> bool:
    """Return whether a name stands for a sensor of the room or the facility."""
    found = look_up_sensor(name, site_names, unit, part)
    return isinstance(found, Sensor) and found.is_room_sensor


def is_plain_name(name: str, part: str) -> bool:
    """Return whether a name says no more than a part, its number and the quantity."""
    words = f"(?:{_WORDS_OF_PARTS.get(part, '.')}|{_PLAIN_WORDS}|\\d)*[a-h]?"
    return bool(re.fullmatch(words, normalise_name(name)[:_MAX_NAME_CHARS]))


def is_site_name(name: str, site_names: Mapping[str, str]) -> bool:
    """Return whether the site's [sensors] settings list a name, with or without its unit."""
    return _site_sensor([name, split_unit(name)[0]], site_names, None) is not None


def _site_sensor(
    spellings: list[str], site_names: Mapping[str, str], unit: Unit | None
) -> Sensor | Ignored | None:
    """Return what the site's settings make of a name, or None if they do not list it."""
    if not site_names:
        return None
    columns = {normalise_name(name): column for name, column in reversed([*site_names.items()])}
    column = next(filter(None, (columns.get(normalise_name(name)) for name in spellings)), None)
    if column in (None, "ignore"):
        return Ignored('set to "ignore" under [sensors]') if column else None
    base = _column_unit(column)
    unit = unit if unit and unit.base == base else Unit(base)
    return _in_unit(Sensor(column, unit, rank=-1, form=VERSION if base == VERSION else ""))


def _in_unit(sensor: Sensor) -> Sensor:
    """Read `MW` as megawatts on a facility's meter. Units are matched in lower case."""
    if sensor.is_room_sensor and sensor.unit == parse_unit("milliwatts"):
        return replace(sensor, unit=Unit("w", 1e6))
    return sensor


def _on_part(found: Sensor | Ignored, label: str, unit: Unit | None, part: str) -> Sensor | Ignored:
    """Adjust what the rules found for a sensor that is known to be on one part of the node."""
    columns = _COLUMNS_OF_PARTS[part]
    bare = next((base for base, words in _BARE_NAMES.items() if re.fullmatch(words, label)), None)
    if bare in columns and (unit is None or unit.base == bare):
        return Sensor(columns[bare], unit or Unit(bare), INFERRED - 1)
    # A percentage or a clock could be one of many, such as that of a GPU's memory.
    if found is UNKNOWN and unit and unit.base in columns:
        if part == "fan":
            return Sensor(columns[unit.base], unit, INFERRED - 1)
        if unit.base in ("c", "w"):
            is_plain = is_plain_name(label, part)
            return Sensor(columns[unit.base], unit, INFERRED) if is_plain else UNKNOWN
    column = found.summary if isinstance(found, Sensor) else ""
    if part == "gpu" and not column.startswith("gpu"):
        return Ignored("is a figure of a GPU that coldaisle does not use")
    if part == "psu" and column != "power_w":
        return Ignored("belongs to a power supply")
    return found


def _numbered(found: Sensor | Ignored, part: str, number: str) -> Sensor | Ignored:
    """Give a sensor of one part among several its own column, such as `gpu1_c` for `gpu_c`."""
    number = re.sub("[^a-z0-9]", "", number.lower())[-_MAX_NUMBER_CHARS:]
    if not (number and isinstance(found, Sensor) and found.column == found.summary):
        return found
    declared = sensor_column(found.column)
    if not (declared and declared.members) or (found.column == "power_w" and part != "psu"):
        return found
    return replace(found, column=declared.members.template.format(number))


@lru_cache(maxsize=2**14)
def _match_rules(label: str, unit: Unit | None, part: str) -> Sensor | Ignored:
    """Return the result of the first rule in sensors.toml that fits the label and the unit."""
    if len(label) > _MAX_NAME_CHARS:
        return UNKNOWN
    plain = normalise_name(label)
    is_vague = re.fullmatch(r"(cpu|gpu|mem|memory|sys|system)\d*", plain)
    if unit is None and is_vague and (part, plain) != ("gpu", "mem"):
        return Ignored(
            "could be a temperature, a power or a utilisation; add a unit to the name, or add the"
            " name under [sensors]"
        )
    for rank, (pattern, rule) in enumerate(_rules(), 1):
        if rule.get("part", part) != part or not (match := pattern.fullmatch(plain)):
            continue
        if "only_unit" in rule and unit != parse_unit(rule["only_unit"]):
            continue
        if "ignore" in rule:
            return Ignored(rule["ignore"])
        number = "".join(match.groups(""))
        column = rule["column"].format(
            int(number) + 1 - rule["first"] if "first" in rule else number
        )
        usual = parse_unit(rule.get("unit", "")) or Unit(_column_unit(column))
        if unit is None and rule.get("needs_unit"):
            return NO_UNIT
        if sensor_column(column) and (unit is None or unit.base == usual.base):
            traits = {name: rule[name] for name in _TRAITS if name in rule}
            return _in_unit(Sensor(column, unit or usual, rank, **traits))
    return UNKNOWN


def _column_unit(column: str) -> str:
    """Return the unit that ends a column's name, such as `c` for `inlet_c`."""
    return "per_kwh" if column.endswith("_per_kwh") else column.rpartition("_")[2]


@cache
def _rules() -> list[tuple[re.Pattern[str], dict[str, Any]]]:
    """Return each pattern in sensors.toml with its rule, in file order."""
    text = files(__package__).joinpath("sensors.toml").read_text("utf-8")
    return [
        (re.compile(pattern), rule)
        for rule in tomllib.loads(text)["rule"]
        for pattern in rule["match"]
    ]
