"""What coldaisle.toml may hold. The descriptions become the comments that `init` writes."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from coldaisle.errors import UsageError
from coldaisle.tables import TELEMETRY

FORMAT_VERSION: Final = 1


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use a name such as Europe/Rome") from None
    return name


Zone = Annotated[str, AfterValidator(known_zone)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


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
    path: str = Field(min_length=1, description="A file, folder or glob; relative to this file")
    exclude: tuple[str, ...] = Field(
        default=(), description='Files to leave out, such as ["*.log"]'
    )
    clock_offset_s: int = Field(
        default=0, description="Seconds by which its sensors' clock runs ahead; they are subtracted"
    )


class Thermal(Section):
    window_hours: Literal[1, 2, 3, 4, 6, 8, 12, 24] = Field(
        default=6, description="Length of a band's window"
    )
    lookback_days: int = Field(
        default=7, ge=1, description="Days behind hotspots and the node order"
    )
    margin_c: float = Field(
        default=4.0, gt=0, description="The least excess over peers that matters"
    )
    resolution_c: float = Field(
        default=1.0, gt=0, description="The sensors' step; no cluster is finer"
    )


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


class Edp(Section):
    lookback_days: int = Field(
        default=90, ge=1, description="Days of jobs that the predictor learns from"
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
    at: str = Field(
        default="02:00",
        pattern=r"^([01]\d|2[0-3]):[0-5]\d$",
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
    thermal: Thermal = Thermal()
    workload: Workload = Workload()
    edp: Edp = Edp()
    placement: Placement = Placement()
    schedule: Schedule = Schedule()

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [source.name for source in self.sources]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"two sources are named {repeated[0]!r}; give each its own name")
        for sensors in (self.sensors, *(source.sensors for source in self.sources)):
            for sensor, column in sensors.items():
                declared = TELEMETRY.column(column)
                if column != "ignore" and not (declared and declared.valid):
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
    try:
        raw = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise UsageError(
            f"{path} does not exist. Name a site with --site DIR, or make one with "
            "`coldaisle init DIR PATH...`."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise UsageError(f"{path} cannot be read as UTF-8 TOML: {error}") from None
    refuse_newer(raw.get("format_version"), FORMAT_VERSION, path)
    try:
        return Settings.model_validate(raw)
    except ValidationError as error:
        raise UsageError("\n".join(f"{path}: {_explain(e)}" for e in error.errors())) from None


def refuse_newer(found: object, known: int, path: Path) -> None:
    if isinstance(found, int) and found > known:
        raise UsageError(
            f"{path} has format_version {found}, and this coldaisle knows up to {known}. "
            "Upgrade coldaisle; nothing was changed."
        )


def _explain(error: Any) -> str:
    where = ".".join(f"#{part + 1}" if isinstance(part, int) else part for part in error["loc"])
    if error["type"] != "extra_forbidden":
        return f"{where}: {error['msg'].removeprefix('Value error, ')}".removeprefix(": ")
    section: Any = Settings
    if len(error["loc"]) > 1:
        section = Settings.model_fields[error["loc"][0]].annotation
        section = next(iter(get_args(section)), section)
    known = list(section.model_fields)
    if close := difflib.get_close_matches(error["loc"][-1], known, n=1):
        return f"{where}: unknown setting. Did you mean {close[0]}?"
    return f"{where}: unknown setting. Remove it, or use one of {', '.join(known)}."
