"""The reader for Redfish's replies.

It reads Sensor resources and their collections, EnvironmentMetrics and ThermalMetrics,
CoolantConnectors, LeakDetectors, a rack PDU's metrics, and the deprecated Thermal and Power.
A reply has no node, and seldom a time. They come from the file's path, unless a collector added
them.
"""

import re
from collections.abc import Iterator
from typing import Any

from ..context import ParseContext, Rows, Sample
from ..text.files import Document
from ..text.json_text import dig, items, json_head, json_values, plain
from ..vocabulary import (
    NO_NODE,
    UNKNOWN,
    Sensor,
    SensorName,
    is_of_room,
    is_site_name,
    look_up_sensor,
)
from .path_hints import node_from_path, path_has_time_of_day, time_from_path
from .series import UNNUMBERED

# A JSON document is taken for a Redfish reply if one of these is near its start.
_REDFISH_KEY = re.compile(
    '"(Temperatures|Fans|PowerControl|PowerSupplies|Temperature(Readings|Summary|)Celsius'
    "|(Input)?PowerWatts|FanSpeedsPercent|SpeedPercent|ReadingUnits|ReadingType"
    '|(Supply|Return)TemperatureCelsius|DetectorState|BiosVersion)"|"#SensorCollection'
)
# The part of a node that each physical context stands for.
_PARTS = {
    **dict.fromkeys(("CPU", "CPUSubsystem"), "cpu"),
    **dict.fromkeys(("GPU", "GPUSubsystem", "Accelerator"), "gpu"),
    **dict.fromkeys(("Memory", "MemorySubsystem"), "dimm"),
    **dict.fromkeys(("Chassis", "PowerSubsystem"), "node"),
    "Fan": "fan",
    "PowerSupply": "psu",
}
# The contexts in which a sensor called `Power` is the whole node's.
_OF_NODE = (
    *("", "Chassis", "SystemBoard", "ComputeBay", "Intake", "ACInput", "DCBus"),
    *("PowerSubsystem", "PowerSupply", "PowerSupplyBay"),
)
# The units of a Sensor that gives only its type.
_UNITS = {
    "Temperature": "C",
    "Power": "W",
    "Rotational": "RPM",
    "Percent": "%",
    "LiquidFlowLPM": "L/min",
    "LiquidFlow": "L/s",
}
# In the address of a resource: the collection that it is in, if that is not a chassis, and its ID.
_COMPONENT = re.compile(r".*/(?!Chassis/|Systems/)(\w+)/([^/]+)/(?:Environment)?Metrics/?")
# The address of a chassis that is only one part of a node, as NVIDIA's HGX boards have.
_PART_AS_CHASSIS = re.compile(
    r"(?i).*/(Chassis)/([^/]*(?:gpu|cpu|nvswitch|fpga|retimer|pcie|hgx|module|pdb|riser)[^/]*)"
    "/EnvironmentMetrics/?"
)

# A sensor, its value, and perhaps its warning and critical thresholds. A missing value is empty.
_Reading = tuple[SensorName, str] | tuple[SensorName, str, str, str]


def open_json(document: Document, context: ParseContext) -> Iterator[Rows] | None:
    """Return the document's rows if it holds Redfish replies, and otherwise None."""
    return read(document, context) if _REDFISH_KEY.search(json_head(document)) else None


def read(document: Document, context: ParseContext) -> Iterator[Rows]:
    """Add the readings to `context.samples`. Yield nothing: they become rows later."""
    for line, reply in json_values(document):
        # A collector may have added the node and the time to each reply.
        node = _first_value(reply, "node", "host") or node_from_path(context)
        stamp = _first_value(reply, "time", "timestamp")
        if not stamp and not path_has_time_of_day(context):
            stamp = _first_value(reply, "ReadingTime")
        place = (context.member, line, stamp or time_from_path(context), node)
        members = items(reply, "Members")
        if members and all(isinstance(one, dict) and len(one) == 1 for one in members):
            context.warn(
                "only_links",
                "The Redfish collection holds only links to its sensors. Add `?$expand=.` to its"
                " address, or fetch each sensor.",
            )
        for resource in _present(members or [reply]):
            readings = [
                *_sensor(resource, context),
                *_environment(resource),
                *_thermal(resource, context),
                *_power(resource),
                *_coolant(resource),
                (SensorName("BiosVersion"), _first_value(resource, "BiosVersion")),
            ]
            if re.search("/(Power|Thermal)Equipment/", _first_value(resource, "@odata.id")):
                readings = list(_of_equipment(readings, context))
            if not any(value for _, value, *_ in readings):
                context.counts["resources without a reading of a node or a room"] += 1
            context.samples += [
                Sample(*place, *name, value, f"{name.sensor}: {value}", *upper)
                for name, value, *upper in readings
                if value
            ]
    yield from ()


def _of_equipment(readings: list[_Reading], context: ParseContext) -> Iterator[_Reading]:
    """Yield those readings of a CDU or a PDU that belong to the facility."""
    for name, value, *_ in readings:
        if is_of_room(name.sensor, context.parsing.sensors, name.unit, NO_NODE):
            yield name._replace(part=NO_NODE), value


def _sensor(sensor: Any, context: ParseContext) -> Iterator[_Reading]:
    """Yield the reading of a Sensor resource, unless it is only a distance to a limit."""
    unit = _first_value(sensor, "ReadingUnits") or _UNITS.get(_first_value(sensor, "ReadingType"))
    is_output = dig(sensor, "PhysicalSubContext") == "Output"
    if not unit or is_output or dig(sensor, "ReadingBasis") in ("Delta", "Headroom"):
        return
    names = [name for key in ("Name", "Id") if (name := _first_value(sensor, key))]
    known = (
        name for name in names if look_up_sensor(name, context.parsing.sensors, unit) is not UNKNOWN
    )
    name = next(known, names[0] if names else "")
    warning, critical = (
        plain(dig(sensor, "Thresholds", key, "Reading"))
        for key in ("UpperCaution", "UpperCritical")
    )
    yield _identify(name, unit, sensor, context), _first_value(sensor, "Reading"), warning, critical


def _environment(reply: Any) -> Iterator[_Reading]:
    """Yield the readings of the EnvironmentMetrics of a chassis or a part, or of a Fan."""

    def reading(key: str) -> str:
        return plain(dig(reply, key, "Reading"))

    address = _first_value(reply, "@odata.id")[:500]
    if component := _COMPONENT.fullmatch(address) or _PART_AS_CHASSIS.fullmatch(address):
        collection, name = component.groups()
        if collection == "RackPDUs":
            yield SensorName("PDU Power", "W"), reading("PowerWatts")
        processor = "gpu" if re.search("(?i)gpu|accel", name) else "cpu"
        if collection == "Chassis" and re.search(r"(?i)[gc]pu\D*\d", name):
            collection = "Processors"
        part = {"Processors": processor, "Memory": "dimm", "PowerSupplies": "psu"}.get(collection)
        number = name if part == "dimm" else _number_in(name)
        if part and not re.search("(?i)fpga", name):
            yield SensorName("Temperature", "C", part, number), reading("TemperatureCelsius")
            watts = reading("InputPowerWatts") or reading("PowerWatts")
            yield SensorName("Power", "W", part, number), watts
        return
    # A chassis may take its temperature from any sensor, so only that sensor's name can say which.
    source = plain(dig(reply, "TemperatureCelsius", "DataSourceUri")).rpartition("/")[2]
    yield SensorName(source or "TemperatureCelsius", "C"), reading("TemperatureCelsius")
    yield SensorName("Ambient", "C"), reading("AmbientTemperatureCelsius")
    yield SensorName("PowerConsumedWatts", "W"), reading("PowerWatts")
    yield SensorName("Energy", "kWh"), reading("EnergykWh")
    fans = {str(number): fan for number, fan in enumerate(items(reply, "FanSpeedsPercent"), 1)}
    for number, fan in (fans | {_first_value(reply, "Id"): dig(reply, "SpeedPercent")}).items():
        if not re.search(
            r"(?i)\bpsu?\d*\b|power ?supply", _first_value(fan, "DeviceName", "PhysicalContext")
        ):
            yield SensorName("Fan", "%", "fan", number), _first_value(fan, "Reading")
            yield SensorName("Fan", "RPM", "fan", number), _first_value(fan, "SpeedRPM")


def _thermal(reply: Any, context: ParseContext) -> Iterator[_Reading]:
    """Yield the readings of a Thermal or ThermalMetrics reply."""
    for sensor in _present(
        items(reply, "Temperatures") + items(reply, "TemperatureReadingsCelsius")
    ):
        yield (
            _identify(_first_value(sensor, "Name", "DeviceName"), "C", sensor, context),
            _first_value(sensor, "ReadingCelsius", "Reading", "CurrentReading"),
            _first_value(sensor, "UpperThresholdNonCritical"),
            _first_value(sensor, "UpperThresholdCritical"),
        )
    for name in ("Intake", "Ambient", "Exhaust"):
        yield SensorName(name, "C"), plain(dig(reply, "TemperatureSummaryCelsius", name, "Reading"))
    for number, fan in enumerate(_present(items(reply, "Fans")), 1):
        name, unit = (
            _first_value(fan, "Name", "FanName"),
            _first_value(fan, "ReadingUnits", "Units"),
        )
        if _first_value(fan, "PhysicalContext") != "PowerSupply":
            value = _first_value(fan, "Reading", "CurrentReading")
            yield SensorName(name or "Fan", unit, "fan", str(number)), value


def _power(reply: Any) -> Iterator[_Reading]:
    """Yield the readings of a Power reply. The supplies count only if all of them have one."""
    for control in _present(items(reply, "PowerControl"))[:1] or [reply]:
        yield SensorName("PowerConsumedWatts", "W"), _first_value(control, "PowerConsumedWatts")
    inputs = [
        _first_value(one, "PowerInputWatts") for one in _present(items(reply, "PowerSupplies"))
    ]
    for number, watts in enumerate(inputs if all(inputs) else [], 1):
        yield SensorName(f"PS{number} Input Power", "W"), watts


def _coolant(reply: Any) -> Iterator[_Reading]:
    """Yield the readings of a CoolantConnector or a LeakDetector. A CDU has two sides."""
    name = _first_value(reply, "Id")
    yield SensorName(f"Leak Detector {name}".strip()), _first_value(reply, "DetectorState")
    address = _first_value(reply, "@odata.id")
    side = re.search("(Primary|Secondary)CoolantConnectors", address)
    start = f"{side[1]} {name} Coolant" if side else "Coolant"
    of_node = "/Chassis/" in address and not side
    for way, on_node in (("Supply", "Inlet"), ("Return", "Outlet")):
        reading = plain(dig(reply, f"{way}TemperatureCelsius", "Reading"))
        yield SensorName(f"{start} {on_node if of_node else way} Temperature", "C"), reading
    yield SensorName(f"{start} Flow", "L/min"), plain(dig(reply, "FlowLitersPerMinute", "Reading"))


def _identify(name: str, unit: str, sensor: Any, context: ParseContext) -> SensorName:
    """Identify a sensor by its name or, if that is unknown, by its physical context."""
    location = _first_value(sensor, "PhysicalContext")
    if location.startswith("Liquid") and not is_site_name(name, context.parsing.sensors):
        # A chip's own cold plate is further along the loop than the node's inlet.
        if re.search(r"(?i)[cg]pu|plate|\d\D*\d", name):
            return SensorName(f"Liquid at {name}", unit)
        return SensorName(location if unit[0] in "CK" else "Coolant Flow", unit)
    found = look_up_sensor(name, context.parsing.sensors, unit)
    if location in ("Intake", "Exhaust") and re.search(r"(?i)\bpsu?\s?\d|power ?supply", name):
        location = "PowerSupply"
    if location in ("Intake", "Exhaust") and found is UNKNOWN:
        return SensorName(name, unit, "inlet" if location == "Intake" else "exhaust")
    if (
        isinstance(found, Sensor)
        and found.column == "power_w"
        and found.rank >= 0
        and location not in _OF_NODE
    ):
        return SensorName(f"{location} {name}", unit)
    part = (
        "fan"
        if re.search("(?i)fan", name) and location != "PowerSupply"
        else _PARTS.get(location, "")
    )
    is_whole = isinstance(found, Sensor) and found.column == "power_w"
    if (found is not UNKNOWN and part != "psu") or (is_whole and not re.search(r"\d", name)):
        return SensorName(name, unit)
    if location in ("CPUSubsystem", "GPUSubsystem") and not re.match("(?i)k?w", unit):
        return SensorName(name, unit)  # It may be anywhere on the board.
    is_whole_part = part in ("", "node") or location.endswith("Subsystem")
    return SensorName(
        name,
        unit,
        part,
        "" if is_whole_part else name if part in ("fan", "dimm") else _number_in(name),
    )


def _number_in(name: str) -> str:
    """Return a part's number: that after its word, or the only one. Else mark the name as an ID."""
    name = re.sub(r"^\d\d-", "", name)
    numbers = re.findall(r"(?i)(?:[gc]pu|sxm|psu?)[\W_]?([0-9]{1,2})(?![0-9])", name)[-1:]
    numbers = numbers or re.findall(r"(?<![0-9])[0-9]{1,2}(?![0-9])", name)
    return numbers[0] if len(numbers) == 1 else UNNUMBERED + name


def _present(found: list[Any]) -> list[Any]:
    """Drop the items that are absent or disabled, because HPE reports 0 for them."""
    return [item for item in found if dig(item, "Status", "State") not in ("Absent", "Disabled")]


def _first_value(item: Any, *keys: str) -> str:
    """Return, as text, the first of the keys' values that is not empty."""
    return next(filter(None, (plain(dig(item, key)) for key in keys)), "")
