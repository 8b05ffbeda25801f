"""A facility's equipment, whose sensors have the same names as a node's and mean other things."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from ..context import ParseContext
from ..vocabulary import Sensor

# Finds the name of such a device, as in `pdu-r1` or `UPS2`, but not in a domain.
_DEVICE = r"(?i)^(?:[^.]*[^a-z.])?(?:{})[a-h]?(?:$|[^a-z])"
EQUIPMENT, PDU = _DEVICE.format("[er]?pdu|ups|cdu|cra[ch]|chiller"), _DEVICE.format("[er]?pdu")
CDU_OR_PDU = _DEVICE.format("cdu|[er]?pdu")
# A sensor or a file with such a word is about air, whatever device its name also has.
OF_AIR = r"(?i)(?:^|[^a-z])(?:air|cra[ch])(?:$|[^a-z])"
# A node may be named after the device that serves it, as in `cdu2-node07`.
_NODE_WORDS = r"(?i)^[^.]*(node|host|gpu|cpu|nid|compute|[^a-z]c?n\d)"
# What a sensor measures if a device of some kind reports it. A CDU has an inlet on each of its
# sides, so that word says too little there.
_ON_DEVICES = {
    "power_w": (PDU, "pdu_power_w"),
    "supply_c": (_DEVICE.format("cdu|chiller"), "water_supply_c"),
    "return_c": (_DEVICE.format("cdu|chiller"), "water_return_c"),
    "coolant_flow_lpm": (EQUIPMENT, "water_flow_lpm"),
    "coolant_leak": (EQUIPMENT, "water_leak"),
}


class Readings(NamedTuple):
    """A sensor's name in the file, the sensor, its values in the base unit, and their cells."""

    name: str
    sensor: Sensor
    values: pl.Series
    cells: pl.Series

    def moved(self, rows: pl.Series, column: str) -> Iterator["Readings"]:
        """Yield the readings of some rows as those of another column, and then the others."""
        for sensor, kept in ((replace(self.sensor, column=column), rows), (self.sensor, ~rows)):
            if kept.any():
                yield Readings(self.name, sensor, *(c.set(~kept, None) for c in self[2:]))


def by_reporter(names: pl.Series, readings: Iterable[Readings]) -> Iterator[Readings]:
    """Give each reading the column that suits who reported it. `names` has that for each row.

    A PDU's power is a rack's, and a coolant supply that comes with a node's readings is the node's.
    """
    readings, devices = list(readings), _devices_among(names)
    of_nodes = [one.values for one in readings if not one.sensor.is_room_sensor]
    for one in readings:
        kind, column = _ON_DEVICES.get(one.sensor.column, ("", ""))
        is_mapped = one.sensor.rank < 0 and not one.sensor.is_room_sensor
        if re.search(OF_AIR, one.name):
            yield one
        elif kind and not is_mapped and len(such := devices.filter(devices.str.contains(kind))):
            yield from one.moved(names.is_in(such.implode()), column)
        elif one.sensor.on_node and of_nodes:
            has_more = pl.any_horizontal(pl.lit(values).is_not_null() for values in of_nodes)
            nodes = names.filter(pl.select(has_more).to_series()).unique()
            nodes = nodes.filter(~nodes.is_in(devices.implode()))
            yield from one.moved(names.is_in(nodes.implode()), one.sensor.on_node)
        else:
            yield one


def without_equipment(names: pl.Series, rows: pl.Series, context: ParseContext) -> pl.Series:
    """Return the mask `rows` without those whose name is a facility's device, and warn of them."""
    devices = _devices_among(names)
    if devices.is_empty() or not (of_devices := rows & names.is_in(devices.implode())).any():
        return rows
    context.warn(
        "not_a_node",
        f"{names.filter(of_devices)[0]} is taken for a facility's device, so its readings are not"
        " stored as a node's. To count a meter, map its sensor to a column such as it_power_w under"
        " [sensors]. If it is a node, map one of its sensors to a node's column there.",
    )
    return rows & ~of_devices


def _devices_among(names: pl.Series) -> pl.Series:
    distinct = names.unique().drop_nulls()
    return distinct.filter(distinct.str.contains(EQUIPMENT) & ~distinct.str.contains(_NODE_WORDS))
