"""The units that readings come in, and their conversions to the units that are stored."""

import re
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    """A unit. A value converts to the base unit as `value * scale + offset`.

    `base` is the suffix of the column that stores the value, such as `c` in `inlet_c`. Seconds and
    bytes only serve to work out percentages. `other` is for units that are recognised but never
    used, such as volts.
    """

    base: str
    scale: float = 1.0
    offset: float = 0.0


# The spellings of each unit, in lower case and without punctuation, separated by spaces.
_SPELLINGS = {
    Unit("c"): "c degc degreesc degreec celsius degreescelsius cel",
    Unit("c", 5 / 9, -160 / 9): "f degf degreesf fahrenheit degreesfahrenheit",
    Unit("c", 1, -273.15): "k kelvin",
    Unit("w"): "w watt watts",
    Unit("w", 1e3): "kw kilowatt kilowatts",
    Unit("w", 1e-3): "mw milliwatts",
    Unit("w", 1e6): "megawatt megawatts",
    Unit("kwh"): "kwh",
    Unit("kwh", 1e3): "mwh",
    Unit("kwh", 1e-3): "wh",
    Unit("kwh", 1 / 3.6e6): "j joule joules",
    Unit("kwh", 1 / 3.6e3): "kj",
    Unit("kwh", 1 / 3.6e9): "millijoules",
    Unit("rpm"): "rpm revmin",
    Unit("pct"): "% pct percent %rh rh",
    Unit("pct", 100): "ratio",
    Unit("cfm"): "cfm",
    Unit("lpm"): "lpm lmin lpermin litersperminute litresperminute",
    Unit("lpm", 60): "ls lps",
    Unit("lpm", 1 / 60): "lh lph lhr",
    Unit("lpm", 1000 / 60): "m3h m3hr",
    Unit("lpm", 3.78541): "gpm galmin",
    Unit("mhz"): "mhz",
    Unit("mhz", 1e3): "ghz",
    Unit("mhz", 1e-3): "khz",
    Unit("mhz", 1e-6): "hz hertz",
    Unit("seconds"): "sec seconds",
    Unit("seconds", 1e-6): "us",
    Unit("seconds", 1e-9): "ns",
    Unit("bytes"): "bytes",
    Unit("bytes", 2**10): "kb kib kbyte",
    Unit("bytes", 2**20): "mb mib mbyte",
    Unit("bytes", 2**30): "gb gib gbyte",
    Unit("other"): "v volts a amps ampere amperes discrete unspecified unspecif",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
# East Asian keyboards type brackets in a full-width form.
_ASCII_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
# The unit of a price or of emissions, such as `EUR/MWh` or `g per kWh`. The amount may be missing.
_RATE = re.compile(r"(?i)([^/]*?)[\s_]*(?:/|(?<![a-z])per[\s_])\s*([km]) ?wh")
# The amounts in such a unit that are not whole units of money or grams, with their scales.
_RATE_SCALES = {
    "c|ct|cents?|p|pence|¢|rp|[öø]re": 0.01,
    "kg.*": 1e3,
    "lbs?.*": 453.6,
    "t(co.*)?": 1e6,
}
# A name that ends in such a unit, without brackets.
_NAME_WITH_RATE = re.compile(r"(?i)(.+?)[\s_]+((?:[^\s_/]+[\s_]?)??(?:/|per[\s_])[km]wh)")
_NAME_WITH_FLOW = re.compile(
    r"(?i)(.*flow.*?)[\s_]+((?:l|m[3³]|gal)[/_](?:min|s|hr?)|lit\w+minute)"
)

_MAX_REMARKED_CHARS = 200


@lru_cache(maxsize=2**12)
def parse_unit(text: str) -> Unit | None:
    """Return the unit that the text spells, or None if the unit is unknown."""
    if rate := _RATE.fullmatch(text.strip()):
        scales = (n for words, n in _RATE_SCALES.items() if re.fullmatch(words, rate[1].lower()))
        return Unit("per_kwh", next(scales, 1) / (1000 if rate[2] in "mM" else 1))
    plain = text.casefold().replace("℃", "c").replace("℉", "f").replace("³", "3")
    # Removing punctuation also removes the remains of a degree sign that was wrongly decoded.
    return _UNITS.get(re.sub(r"[^a-z%0-9]", "", plain))


def spelling_of(unit: Unit) -> str:
    """Return a unit's longest spelling that is one word, or nothing if it has none."""
    words = _SPELLINGS.get(unit, "").split()
    return max((word for word in words if not word.startswith("deg")), key=len, default="")


@lru_cache(2**12)
def split_unit(name: str) -> tuple[str, str]:
    """Split a name such as `Inlet (°F)`, `Power [kW]` or `inlet_f` into a label and a unit.

    The unit is empty if the name has none.
    """
    name = name.translate(_ASCII_BRACKETS)
    if bracketed := re.fullmatch(r"(.+?)\s*[(\[]([^(\[]*)[)\]]", name):
        # The unit may stand before a remark, as in `Carbon Intensity gCO2eq/kWh (direct)`.
        label, inner = split_unit(bracketed[1]) if len(name) < _MAX_REMARKED_CHARS else ("", "")
        if parse_unit(inner) and not parse_unit(bracketed[2]):
            return f"{label} {bracketed[2]}", inner
        return bracketed[1], bracketed[2]
    if name.lower().endswith("wh") and (rate := _NAME_WITH_RATE.fullmatch(name[:200])):
        return rate[1], rate[2]
    if flow := _NAME_WITH_FLOW.fullmatch(name[:200]):
        return flow[1], flow[2]
    suffixed = re.fullmatch(r"(.+?)(?:[\s_,/]+|(?=[°%]))((?:deg(?:rees)?[\s_]|°)?[^\s_,/°]+)", name)
    if suffixed and (unit := parse_unit(suffixed[2])) and unit.base != "other":
        return suffixed[1], suffixed[2]
    return name, ""
