"""What coldaisle.toml may hold. The descriptions become the comments that `init` writes."""

import difflib
import re
import tomllib
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self, TypeVar, get_args
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from coldaisle.errors import UsageError
from coldaisle.tables.inputs import sensor_column
from coldaisle.tables.places import PLACES

FORMAT_VERSION: Final = 1


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use a name such as Europe/Rome") from None
    return name


def server_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise ValueError("leave the password out of the address, and use the variable `token_env`")
    if url and not (
        parts.scheme in ("http", "https")
        and parts.hostname
        and parts.port != 0
        and re.fullmatch(r"[!-~]+", url)
        and not parts.query
    ):
        raise ValueError("give the server's address, such as http://localhost:9090")
    return url


def _place_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groupindex
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    if pattern and not (groups and set(groups) <= set(PLACES)):
        raise ValueError(f"name its groups after {', '.join(PLACES)}, as in (?P<rack>...)")
    return pattern


def _app_rules(rules: dict[str, str]) -> dict[str, str]:
    for pattern, app in rules.items():
        try:
            re.sub(pattern, app, "")
        except (re.error, IndexError) as error:
            raise ValueError(
                f"{pattern!r} = {app!r} is no regular expression and name: {error}"
            ) from None
    return rules


def _time_of_day(text: str) -> str:
    if not re.fullmatch(r"([01][0-9]|2[0-3]):[0-5][0-9]", text):
        raise ValueError('give a time of day, such as "02:00"')
    return text


Zone = Annotated[str, AfterValidator(known_zone)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


_Model = TypeVar("_Model", bound=Section)


class Parsing(Section):
    """The settings that change how a file is read. Changing one reads the source again."""

    timezone: Zone | None = Field(default=None, description="Zone of its times, if not the site's")
    date_order: Literal["dmy", "mdy"] | None = Field(
        default=None, description='"dmy" or "mdy": settles dates such as 03/04/2025'
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description='"." or ",": settles numbers such as 1,234'
    )
    sacct_fields: tuple[str, ...] = Field(
        default=(), description="The fields of sacct output with no header"
    )
    sensors: dict[str, str] = Field(
        default={}, description="Sensor names of this source, as in [sensors]"
    )


class Source(Parsing):
    name: str = Field(min_length=1, description="Its rows are stored under this name")
    path: str = Field(default="", description="A file, folder or glob; relative to this file")
    exclude: tuple[str, ...] = Field(
        default=(), description='Files to leave out, such as ["*.log"]'
    )
    clock_offset_s: int = Field(
        default=0,
        ge=-(10**9),
        le=10**9,
        description="Seconds by which its sensors' clock runs ahead; they are subtracted",
    )
    prometheus: Annotated[str, AfterValidator(server_address)] = Field(
        default="", description="The server's address"
    )
    metrics: tuple[Annotated[str, Field(pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*$")], ...] = Field(
        default=(), description="The metrics to pull; if none, those of known sensors"
    )
    labels: str = Field(
        default="", description="PromQL matchers that select series, such as 'cluster=\"a\"'"
    )
    token_env: str = Field(
        default="COLDAISLE_PROMETHEUS_TOKEN",
        description="The environment variable that holds its token, if it needs one",
    )
    slurm: bool = Field(
        default=False, description="Take jobs from sacct, and the inventory from scontrol"
    )
    slurm_bin: str = Field(default="", description="Their folder, if it is not on PATH")
    since: date | None = Field(
        default=None, ge=date(2000, 1, 1), description="The first UTC day to pull"
    )
    timeout_s: float = Field(
        default=30, gt=0, le=86_400, description="How long to wait for each answer"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.path, self.prometheus, self.slurm))) != 1:
            raise ValueError("give exactly one of path, prometheus and slurm")
        if not self.path and not self.since:
            raise ValueError("a live source needs its first day, as in since = 2025-03-01")
        return self


class Names(Section):
    match: bool = Field(
        default=True,
        description="Take names that differ in case, domain, port, -ib or -bmc for one node",
    )
    pattern: Annotated[str, AfterValidator(_place_pattern)] = Field(
        default="",
        description=r"Gives room, rack, chassis or slot, as in 'cpu-(?P<rack>\d+)-(?P<slot>\d+)'",
    )
    aliases: dict[str, str] = Field(
        default={}, description='Other names of nodes, such as { "10.1.0.7" = "n07" }'
    )


class Thermal(Section):
    window_hours: Literal[1, 2, 3, 4, 6, 8, 12, 24] = Field(
        default=6, description="Length of a band's window"
    )
    lookback_days: int = Field(
        default=7, ge=1, le=3650, description="Days behind hotspots and the node order"
    )
    margin_c: float = Field(
        default=4.0, gt=0, description="The least excess over peers that matters"
    )
    resolution_c: float = Field(
        default=1.0, gt=0, description="The sensors' step; no cluster is finer"
    )


class Limits(Section):
    cpu_c: float = Field(default=80.0, gt=0, description="The CPUs' redline")
    gpu_c: float = Field(default=85.0, gt=0, description="The GPUs' redline")
    mem_c: float = Field(default=85.0, gt=0, description="The memory's redline")
    inlet_c: float = Field(default=27.0, gt=0, description="The inlet air's redline")
    ashrae_class: Literal["A1", "A2", "A3", "A4"] = Field(
        default="A1", description="The hardware's class, which scales the rack cooling index"
    )
    supply_setpoint_c: float | None = Field(
        default=None, description="The cooling's setpoint for supply air, drawn in the report"
    )
    return_setpoint_c: float | None = Field(default=None, description="That for return air")


class Cost(Section):
    price_per_kwh: float | None = Field(default=None, ge=0, description="The price of energy")
    currency: str = Field(default="", description='Shown beside costs, such as "EUR"')
    co2_g_per_kwh: float | None = Field(default=None, ge=0, description="Its carbon intensity")


class Report(Section):
    keep_days: int = Field(
        default=30, ge=0, le=36_500, description="Days for which dated reports are kept"
    )
    pseudonyms: bool = Field(default=False, description="Replace user names in reports")


class Workload(Section):
    busy_cpu_pct: float = Field(
        default=90.0, gt=0, le=100, description="Cores above this use are busy"
    )
    busy_share: float = Field(
        default=0.6,
        gt=0,
        le=1,
        description="A job that is busy for this share of its run is CPU-intensive",
    )
    cpu_efficiency: float = Field(
        default=0.7,
        gt=0,
        le=1,
        description="The same from accounting: CPU time used over CPU time held",
    )
    memory_share: float = Field(
        default=0.5,
        gt=0,
        description="A job that uses this much of its cores' memory is memory-intensive",
    )
    memory_per_core_gb: float = Field(
        default=4.0, gt=0, description="Assumed where the inventory is silent"
    )
    half_life_days: float = Field(
        default=14.0, gt=0, description="A job this old counts half in a profile"
    )
    apps: Annotated[dict[str, str], AfterValidator(_app_rules)] = Field(
        default={},
        description="""Job names to applications, such as { '(?i)gmx|gromacs' = "gromacs" }""",
    )


class Edp(Section):
    lookback_days: int = Field(
        default=90, ge=1, le=3650, description="Days of jobs that the predictor learns from"
    )
    default_node_type: str | None = Field(
        default=None,
        description="Where profiling runs are made; else the type swept for most applications",
    )


class Placement(Section):
    tier_margin_c: float = Field(
        default=1.5, gt=0, description="Beyond this score a node is cool or warm"
    )
    power_weight_c: float = Field(
        default=0.5, ge=0, description="Degrees of score charged per percent of extra power"
    )


class Schedule(Section):
    at: Annotated[str, AfterValidator(_time_of_day)] = Field(
        default="02:00",
        description="When `coldaisle serve` starts the nightly job, in the site's zone",
    )


class Settings(Section):
    format_version: Literal[1] = Field(description="Of this file; do not change it")
    name: str = Field(default="cluster", description="Shown in reports")
    timezone: Zone = Field(
        default="UTC", description="Zone of times that state none, and of the schedule"
    )
    simulated: bool = Field(default=False, description="Marks every report as simulated")
    sources: tuple[Source, ...] = ()
    sensors: dict[str, str] = Field(
        default={},
        description='More sensor names, such as "T_front" = "inlet_c" or "Aux Temp" = "ignore"',
    )
    names: Names = Names()
    thermal: Thermal = Thermal()
    limits: Limits = Limits()
    cost: Cost = Cost()
    workload: Workload = Workload()
    edp: Edp = Edp()
    placement: Placement = Placement()
    report: Report = Report()
    schedule: Schedule = Schedule()

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [source.name for source in self.sources]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"two sources are named {repeated[0]!r}; give each its own name")
        for sensors in (self.sensors, *(source.sensors for source in self.sources)):
            for sensor, column in sensors.items():
                if column != "ignore" and not sensor_column(column):
                    raise ValueError(
                        f"sensors: {sensor!r} is mapped to {column!r}; "
                        'name a sensor column of `telemetry`, such as "inlet_c", or "ignore"'
                    )
        return self

    def parsing(self, source: Source) -> Parsing:
        """The source's own parse settings, with the site's where it has none."""
        own = source.model_dump(include=set(Parsing.model_fields))
        shared = {
            "timezone": source.timezone or self.timezone,
            "sensors": self.sensors | source.sensors,
        }
        return Parsing.model_validate(own | shared)


def load_settings(path: Path) -> Settings:
    if not path.exists():
        raise UsageError(
            f"{path} does not exist. Name a site with --site DIR, or make one with "
            "`coldaisle init DIR PATH...`."
        )
    return load_toml(path, Settings)


def load_toml(path: Path, model: type[_Model]) -> _Model:
    """Whatever is wrong becomes a message that names the file and the key."""
    try:
        raw = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise UsageError(f"{path} cannot be read as UTF-8 TOML: {error}") from None
    refuse_newer(raw.get("format_version"), FORMAT_VERSION, path)
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        explained = (f"{path}: {_explain(e, model)}" for e in error.errors())
        raise UsageError("\n".join(explained)) from None


def refuse_newer(found: object, known: int, path: Path) -> None:
    if isinstance(found, int) and found > known:
        raise UsageError(
            f"{path} has format_version {found}, and this coldaisle knows up to {known}. "
            "Upgrade coldaisle; nothing was changed."
        )


def _explain(error: Any, model: type[Section]) -> str:
    where = ".".join(f"#{part + 1}" if isinstance(part, int) else part for part in error["loc"])
    if error["type"] != "extra_forbidden":
        said = error["msg"].removeprefix("Value error, ").replace("valid tuple", "list, in [ ]")
        return f"{where}: {said}".removeprefix(": ")
    section: Any = model
    if len(error["loc"]) > 1:
        section = model.model_fields[error["loc"][0]].annotation
        section = next(iter(get_args(section)), section)
    known = list(section.model_fields)
    if close := difflib.get_close_matches(error["loc"][-1], known, n=1):
        return f"{where}: unknown setting. Did you mean {close[0]}?"
    return f"{where}: unknown setting. Remove it, or use one of {', '.join(known)}."
