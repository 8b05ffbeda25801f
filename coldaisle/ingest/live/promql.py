"""Which metrics to ask Prometheus for, and the queries that fetch them.

Most metrics are fetched with range selectors, which return the samples as they were scraped.
Metrics with a series for each core are first reduced on the server.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from coldaisle.core.settings import Source
from coldaisle.readers.sensors.prometheus_json import FAN_STATE_METRIC
from coldaisle.readers.sensors.series import GENERIC_METRIC, THRESHOLD_METRICS, identify_series
from coldaisle.readers.sensors.versions import INFO_METRICS
from coldaisle.readers.vocabulary import Sensor, look_up_sensor

# Reduced metrics are evaluated this often, which is as often as most sites scrape.
_REDUCED_STEP_MS = 15_000
# A site's own expressions are evaluated this often.
_OWN_STEP_MS = 60_000
# The exporters whose generic metrics, such as `ipmi_temperature_celsius`, hold a node's sensors.
_EXPORTERS = ("ipmi_", "redfish_", "idrac_", "sensors_")
# Metrics of which only some series are of use, with the label matchers that select those.
_MATCHERS = {
    "node_hwmon_temp_celsius": 'sensor="temp1"',
    "node_hwmon_fan_rpm": "",
    "node_hwmon_power_average_watt": "",
    "node_rapl_joules_total": 'rapl_zone=~"package|dram"',
    "ceems_cpu_seconds_total": "",
    "ceems_cray_pm_counters_power_watts": "",
    "ceems_cray_pm_counters_temp_celsius": "",
    "rocm_temperature_celsius": "",
    "temp_temp": 'sensor=~".*(package|tctl|tdie).*"',
    # Under these names Telegraf's sensors have a unit, and ipmi_exporter's other sensors have none.
    "ipmi_sensor": 'unit!=""',
    "ipmi_sensor_value": 'unit!=""',
    FAN_STATE_METRIC: "",
}


class _Reduction(NamedTuple):
    """How to reduce a metric: an operator over the cores, and one over a step's samples.

    `modes` gives the label matcher for each value of `mode` that the result has.
    """

    over_cores: str
    over_time: str
    modes: Mapping[str, str] = {"": ""}


_CLOCK = _Reduction("avg without (cpu)", "avg_over_time")
_REDUCTIONS = {
    "node_cpu_seconds_total": _Reduction(
        "sum without (cpu, mode)",
        "max_over_time",
        {"idle": 'mode=~"idle|iowait"', "busy": 'mode!~"idle|iowait"'},
    ),
    "node_cpu_core_throttles_total": _Reduction("sum without (core)", "max_over_time"),
    "node_cpu_scaling_frequency_hertz": _CLOCK,
    "node_cpu_frequency_hertz": _CLOCK,
}


class Query(NamedTuple):
    """A query. If `step_ms` is 0, `text` is a selector that still needs its range."""

    text: str
    step_ms: int = 0


def is_known(metric: str, site_names: Mapping[str, str]) -> bool:
    """Return whether a metric holds sensors that coldaisle reads, or their thresholds."""
    if (
        metric in _MATCHERS
        or metric in _REDUCTIONS
        or metric in (*THRESHOLD_METRICS, *INFO_METRICS)
    ):
        return True
    if metric.startswith(_EXPORTERS) and GENERIC_METRIC.fullmatch(metric):
        return True
    series = identify_series({"__name__": metric}, site_names)
    return isinstance(look_up_sensor(series.sensor, site_names, series.unit), Sensor)


def queries(source: Source, metrics: Iterable[str]) -> list[Query]:
    """Return the queries that fetch these metrics, and the source's own expressions."""

    def selector(*matchers: str) -> str:
        return "{" + ",".join(filter(None, [*matchers, source.labels])) + "}"

    found, by_matcher = [], defaultdict[str, list[str]](list)
    for metric in metrics:
        name = f'__name__="{metric}"'
        if reduction := _REDUCTIONS.get(metric):
            # The range is one step, so that a dead sensor's last sample is not repeated. From
            # Prometheus 3 on it lacks its first millisecond, so a shorter one could miss a target.
            parts = {
                mode: f"{reduction.over_cores} ({reduction.over_time}("
                f"{selector(name, matcher)}[{_REDUCED_STEP_MS}ms]))"
                for mode, matcher in reduction.modes.items()
            }
            text = " or ".join(_labelled(part, "mode", mode) for mode, part in parts.items())
            found.append(Query(_labelled(text, "__name__", metric), _REDUCED_STEP_MS))
        else:
            # A threshold is fetched with its readings, which show whether its sensor is in use.
            reading, _ = THRESHOLD_METRICS.get(metric, (metric, ""))
            by_matcher[_MATCHERS.get(reading, "")].append(metric)
    own = (
        Query(_labelled(text, "__name__", column), _OWN_STEP_MS)
        for column, text in source.queries.items()
    )
    together = (
        Query(selector(f'__name__=~"{"|".join(names)}"', matcher))
        for matcher, names in sorted(by_matcher.items())
    )
    return [*together, *found, *own]


def _labelled(expression: str, label: str, value: str) -> str:
    """Set a label on an expression's result. The line break ends any comment in the expression."""
    return f'label_replace({expression}\n, "{label}", {json.dumps(value)}, "", "")'
