"""The model of a labelled series: which node, which part of it, which quantity and which unit.

Such series come from Prometheus, InfluxDB, Grafana and tables with one reading per row. The readers
of IPMI and Redfish snapshots use the same model. The vocabulary then gives each series its column.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..vocabulary import (
    NO_NODE,
    UNKNOWN,
    Sensor,
    SensorName,
    is_of_room,
    is_site_name,
    look_up_sensor,
    normalise_name,
)
from .equipment import EQUIPMENT, PDU
from .gpu_identities import IDENTITY_LABELS, gpu_identity
from .node_labels import DEVICE_LABELS, NODE_LABELS, measured_node
from .versions import VERSION_LABELS, versions_in

# A `number` that starts with this mark is only an ID, such as a GPU's UUID. Such parts are numbered
# in the order of their IDs, or in the order of their rows if the mark is all that there is.
UNNUMBERED = "#"
# The part of a series that a collector reports although nothing is fitted there.
ABSENT = "absent"

# The labels that may name the sensor.
_NAME_LABELS = ("sensor", "sensorname", "name", "feature", "fan", "fanname", "temperaturename")
# The labels that may name the metric.
_METRIC_LABELS = ("metric", "metricname", "measurement", "variable")
_UNIT_LABELS = ("unit", "units", "fanunit")
_GPU_LABELS = ("gpu", "gpuid", "gpuindex")
# The labels that number a part without saying of which kind it is.
_INDEX_LABELS = ("index", "memberid")
# The labels that tell apart the cores of a CPU.
_CORE_LABELS = ("cpu", "core", "hwthread")
# Series that differ only in these labels repeat one GPU: for each slice, job, container, Xid code
# or chiplet.
_GPU_USER_LABELS = (
    *("gpuiid", "stypeid", "gpupartitionid", "hpcjob", "pod", "container", "errcode", "clockindex"),
)
# Series that differ only in these labels are copies, kept by several servers.
_REPLICA_LABELS = ("replica", "prometheusreplica", "receivereplica", "rulereplica", "prometheus")
# The labels that say what a series measures, each with the start of the metrics that have it.
_QUALIFIERS = {
    **dict.fromkeys(("mode", "raplzone", "clocktype"), ""),
    "domain": "ceems_cray_",
    "location": "rocm_",
}
# All the labels that help to identify a series.
SERIES_LABELS = frozenset(
    {*NODE_LABELS, *_NAME_LABELS, *_METRIC_LABELS, *_UNIT_LABELS, *_GPU_LABELS, *_INDEX_LABELS}
    | {*_CORE_LABELS, *_GPU_USER_LABELS, "socket", "package", "type", "typeid", *IDENTITY_LABELS}
    | {"field", "entityid", "state", "chip", "path", "card", "cpucore"}
    | {*_QUALIFIERS, *_REPLICA_LABELS, *DEVICE_LABELS, *VERSION_LABELS, "rack", "loop"}
)
# A room's sensors may differ in nothing but their rack or loop.
_UNDERSTOOD = SERIES_LABELS - {"rack", "loop"} | {"tags"}

# Metrics such as `ipmi_temperature_celsius`, which hold many sensors that a label names.
GENERIC_METRIC = re.compile(
    r"(?:\w+_)?(?P<quantity>temperature|temp|speed|power|reading|fan|sensors?)(?:_value)?"
    r"(?:_input|_average)?(?:_(?P<unit>celsius|rpm|ratio|percent|watts?))?"
)
_USUAL_UNITS = {"temperature": "c", "temp": "c", "power": "w", "fan": "rpm"}
# The fields of line protocol that add nothing to the name of their measurement.
_PLAIN_FIELDS = ("value", "gauge", "counter")
# The metrics that hold a threshold: the metric of the readings that it is for, and its level.
THRESHOLD_METRICS = {
    "node_hwmon_temp_max_celsius": ("node_hwmon_temp_celsius", "warning"),
    "node_hwmon_temp_crit_celsius": ("node_hwmon_temp_celsius", "critical"),
    "sensors_temp_max": ("sensors_temp_input", "warning"),
    "sensors_temp_crit": ("sensors_temp_input", "critical"),
    "redfish_thermal_temperatures_upper_threshold_critical": (
        "redfish_thermal_temperatures_reading_celsius",
        "critical",
    ),
    # DCGM has an older and a newer name for each field.
    "DCGM_FI_DEV_GPU_MAX_OP_TEMP": ("DCGM_FI_DEV_GPU_TEMP", "warning"),
    "DCGM_FI_DEV_GPU_MAX_OP_TEMP_CELSIUS": ("DCGM_FI_DEV_GPU_TEMP", "warning"),
    "DCGM_FI_DEV_SLOWDOWN_TEMP": ("DCGM_FI_DEV_GPU_TEMP", "critical"),
    "DCGM_FI_DEV_GPU_TEMP_SLOWDOWN_CELSIUS": ("DCGM_FI_DEV_GPU_TEMP", "critical"),
    **{
        f"DCGM_FI_DEV_CPU_TEMP_{level.upper()}{unit}": ("DCGM_FI_DEV_CPU_TEMP_CURRENT", level)
        for level in ("warning", "critical")
        for unit in ("", "_CELSIUS")
    },
    # These two are from amd-smi.
    "SLOWDOWN_EDGE_TEMPERATURE": ("gpu_edge_temperature", "critical"),
    "SLOWDOWN_HOTSPOT_TEMPERATURE": ("gpu_junction_temperature", "critical"),
}
# The parts that IPMI's entity IDs stand for. Those from 64 on are DCMI's.
_IPMI_ENTITIES = {
    **dict.fromkeys(("3", "65"), "cpu"),
    **dict.fromkeys(("8", "32"), "dimm"),
    **dict.fromkeys(("29", "30"), "fan"),
    **dict.fromkeys(("55", "64"), "inlet"),
    "10": "psu",
}
# IPMI's instance numbers start again from this one, for parts behind another controller.
_RELATIVE_INSTANCE = 96


class Series(NamedTuple):
    """One series of readings. The four fields after `node` are those of `SensorName`.

    Series that differ only in `piece`, such as the cores of a CPU, are combined into one reading.
    `job` is the job that held the part, if a label says so. `threshold` is `warning` or `critical`
    if the series holds that threshold of the sensor, and not its readings. `uuid` and `model`
    say which GPU it is, and the versions are the node's. `replica` names the server that kept this
    copy, and `rest` has the labels that coldaisle does not know, one on each line.
    """

    node: str | None
    sensor: str
    unit: str = ""
    part: str = ""
    number: str = ""
    piece: str = ""
    job: str = ""
    threshold: str = ""
    uuid: str = ""
    model: str = ""
    bios_version: str = ""
    driver_version: str = ""
    replica: str = ""
    rest: str = ""


def identify_series(labels: Mapping[str, str], site_names: Mapping[str, str]) -> Series:
    """Return the series that these labels describe. Its sensor is empty if they name none.

    `site_names` holds the site's [sensors] settings.
    """
    tags = {normalise_name(k): v for k, v in labels.items() if v and k != "__name__"}
    field = tags.get("field", "value")
    own_name = labels.get("__name__") or ("" if field in _PLAIN_FIELDS else field)
    metric = "_".join(filter(None, [_first(tags, _METRIC_LABELS), own_name]))
    threshold = ""
    if found := _threshold_metric(tags, metric):
        reading, threshold = THRESHOLD_METRICS[found]
        metric, own_name = metric.removesuffix(found) + reading, own_name and reading
    series = _series(tags, metric, own_name, site_names)
    uuid, model = gpu_identity(tags, metric) if series.part == "gpu" else ("", "")
    series = _of_facility(series, tags, site_names)
    rest = (f"{key}={tags[key]}" for key in sorted(tags.keys() - _UNDERSTOOD))
    return series._replace(
        threshold=threshold,
        uuid=uuid,
        model=model,
        **versions_in(tags),
        replica=" ".join(tags[label] for label in _REPLICA_LABELS if label in tags),
        rest="\n".join(rest),
    )


def _of_facility(series: Series, tags: Mapping[str, str], site_names: Mapping[str, str]) -> Series:
    """Give a series that is no node's its place: a rack, a device or a loop.

    A device's name may also name the sensor. A node's own series may have a `rack` label too.
    """
    device, rack = _first(tags, (*DEVICE_LABELS, "loop")), tags.get("rack", "")
    if series.part or not (rack or device or not series.node):
        return series
    if not series.sensor:
        sensor = device if is_of_room(device, site_names, series.unit) else ""
        return series._replace(node=series.node or device or rack or None, sensor=sensor)
    found = look_up_sensor(series.sensor, site_names, series.unit)
    column = found.column if isinstance(found, Sensor) else ""
    is_pdu = re.search(PDU, series.node or device) or (not series.node and (rack or "pdu" in tags))
    if column == "pdu_power_w" or (column == "power_w" and is_pdu):
        place = ", ".join(filter(None, (rack, device or series.node)))
        sensor = series.sensor if column == "pdu_power_w" else f"PDU {series.sensor}"
        return series._replace(node=place or None, sensor=sensor)
    part = "" if series.node else NO_NODE
    if not is_of_room(series.sensor, site_names, series.unit, part):
        return series
    # The node's label is then often a collector, which polls several CDUs.
    place = _first(tags, ("loop", "cdu")) or series.node or device or rack
    return series._replace(node=place or None, part=part)


def _threshold_metric(tags: Mapping[str, str], metric: str) -> str | None:
    """Return the key of `THRESHOLD_METRICS` that ends a metric's name, if it can be trusted.

    Of Linux's hwmon drivers, only Intel's coretemp is trusted for `max`. AMD's k10temp gives 70 °C
    for every CPU.
    """
    if "_temp_max" in metric and "coretemp" not in tags.get("chip", ""):
        return None
    return next(filter(metric.endswith, THRESHOLD_METRICS), None)


def _series(
    tags: Mapping[str, str], metric: str, own_name: str, site_names: Mapping[str, str]
) -> Series:
    """Return the node, the sensor and the part. `own_name` is `metric` without its measurement."""
    node = measured_node(tags, metric)
    part, number, piece = _part(tags, metric)
    name, unit = _first(tags, _NAME_LABELS), _first(tags, _UNIT_LABELS)
    generic = GENERIC_METRIC.fullmatch(metric)
    if part in ("gpu", "psu") and own_name:
        name = ""  # It names the part or its model, and not the sensor.
    if name and (generic or not own_name):
        name = f"{tags['chip']} {name}" if "chip" in tags else name
        if generic:
            unit = unit or generic["unit"] or _USUAL_UNITS.get(generic["quantity"], "")
        if metric.startswith("ipmi"):
            # Telegraf gives a sensor that has only a state the value 0, and no unit.
            entity, unit = tags.get("entityid", ""), unit or "discrete"
            return Series(node, *ipmi_sensor(name, unit, entity, site_names, tags.get("id", "")))
        if not part and re.search("(?i)fan", metric):
            part, number = "fan", number or name
        return Series(node, name, unit, part, number, piece)
    name, unit = _metric_sensor(tags, metric, own_name, unit, site_names)
    if name == "cpufreq" and unit == "Hz":
        unit = "kHz"  # ClusterCockpit passes on the kernel's figure under the wrong unit.
    return Series(node, name, unit, part, number, piece, tags.get("hpcjob", ""))


def ipmi_sensor(
    name: str, unit: str, entity: str, site_names: Mapping[str, str], record_id: str = ""
) -> SensorName:
    """Identify an IPMI sensor. Its `entity`, such as `3.1`, says what an unknown name measures.

    Dell calls each CPU's sensor `Temp`, and reuses `Ambient Temp` for the power supplies.
    """
    kind, _, instance = entity.partition(".")
    part = _IPMI_ENTITIES.get(kind, "")
    if name.lower() == "temp" and not entity:
        return SensorName(name, unit, "cpu", UNNUMBERED + record_id)
    if instance.isdecimal() and len(instance) < 4 and int(instance) >= _RELATIVE_INSTANCE:
        instance = str(int(instance) - _RELATIVE_INSTANCE + 1)
    if part == "psu" and re.search("(?i)temp|fan", name):
        return SensorName(name, unit, part, instance)
    # A power sensor without a number in its name may cover all the supplies.
    if look_up_sensor(name, site_names, unit) is not UNKNOWN or (
        part == "psu" and not re.search(r"\d", name)
    ):
        return SensorName(name, unit)
    return SensorName(name, unit, part, name if part == "fan" else instance if part else "")


def _metric_sensor(
    tags: Mapping[str, str], metric: str, own_name: str, unit: str, site_names: Mapping[str, str]
) -> tuple[str, str]:
    """Return the sensor and the unit of a series whose metric says what it measures."""
    labels = tuple(label for label, start in _QUALIFIERS.items() if metric.startswith(start))
    if qualifier := _first(tags, labels):
        return f"{metric} {qualifier}", unit
    if re.search("power_?suppl.*input_watts", metric):
        return "Input Power", "w"
    # Redfish's power controls may include one for each subsystem.
    subsystem = re.search("(?i)cpu|gpu|mem", _first(tags, ("name", "powercontrolname")))
    if subsystem and re.search("(control_|control_power_|^)consumed_watts", metric):
        return f"{subsystem[0]} Power", "w"
    if metric == "mem_used" and (own_name == "used" or "type" in tags):
        return metric, unit or "bytes"  # In Telegraf and ClusterCockpit, it is no percentage.
    if is_site_name(own_name, site_names):
        return own_name, unit
    measurement = metric.removesuffix(own_name)
    by_snmp = metric.lower() == "snmp_power" and not re.search(
        PDU, measured_node(tags, metric) or ""
    )
    if own_name and (re.search(EQUIPMENT, measurement) or by_snmp):
        # The field `power` of the measurement `pdu` is no node's power, and by SNMP it may not be.
        own_name = own_name if is_of_room(own_name, site_names, unit) else metric
    known = (
        name
        for name in (metric, own_name)
        if isinstance(look_up_sensor(name, site_names, unit), Sensor)
    )
    return next(known, own_name or metric), unit


def _part(tags: Mapping[str, str], metric: str) -> tuple[str, str, str]:
    """Return the `part`, `number` and `piece` of a series."""
    kind, kind_number = tags.get("type", ""), tags.get("typeid", "")
    index, path = _first(tags, _INDEX_LABELS), tags.get("path", "")
    # The second kind of RAPL device repeats a package of the first.
    if tags.get("state") in ("Absent", "Disabled") or "intel-rapl-mmio" in path:
        return ABSENT, "", ""
    gpu = _first(tags, _GPU_LABELS) or (kind_number if kind == "accelerator" else "")
    if metric.startswith("DCGM_FI_DEV_CPU_"):
        socket = tags.get("cpu", "")
        number = str(int(socket) + 1) if re.fullmatch("[0-9]{1,2}", socket) else ""
        return "cpu", number, tags.get("cpucore", "")
    if metric.startswith("rocm_"):
        gpu = gpu or tags.get("card", "")
    if gpu or metric.startswith(("nvidia_smi", "DCGM_")):
        users = " ".join(tags[label] for label in _GPU_USER_LABELS if label in tags)
        return "gpu", _number(gpu or index or tags.get("uuid", "")), users
    if re.search("power_?suppl", metric) and "total" not in metric:
        return "psu", UNNUMBERED + (index or _first(tags, ("id", "powersupplyid", "name"))), ""
    core = " ".join(tags[label] for label in _CORE_LABELS if label in tags)
    if kind in ("hwthread", "core", "die", "memoryDomain"):
        core = f"{kind} {kind_number}"
    # Linux counts sockets from 0, and BMCs count them from 1.
    from_zero = tags.get("package") or (kind_number if kind == "socket" else "")
    if "rapl" in metric:
        from_zero = next(iter(re.findall(r"intel-rapl:(\d+)", path)), index)
    if re.fullmatch("[0-9]{1,2}", from_zero):
        return "cpu", str(int(from_zero) + 1), core
    if (socket := from_zero or _first(tags, ("socket", "processorid"))) or core:
        return "cpu", _number(socket), core
    return "", _number(index), ""


def _number(label: str) -> str:
    """Return the number in a label such as `1` or `GPU1`, or else mark the label as an ID."""
    digits = re.fullmatch("(?i)[a-z ._-]*([0-9]{1,2})", label)
    return digits[1] if digits else label and UNNUMBERED + label


def _first(tags: Mapping[str, str], labels: tuple[str, ...]) -> str:
    for label in labels:
        if label in tags:
            return tags[label]
    return ""
