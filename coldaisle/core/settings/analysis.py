"""The settings of the analyses, the report, the scheduler exports and the replay."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, computed_field, create_model

from ..tables.signals import SENSORS_WITH_LIMITS, SIGNALS
from .loading import Section

# The features of Slurm with which steering can do harm: placement by topology, preemption, and
# power saving. Each is also a column of the table `slurm_nodes`.
SteeringLimit = Literal["topology", "preemption", "power"]
STEERING_LIMITS: tuple[str, ...] = get_args(SteeringLimit)


def _app_rules(rules: dict[str, str]) -> dict[str, str]:
    """Check that each key is a regular expression, and each value a valid replacement for it."""
    for pattern, app in rules.items():
        try:
            re.sub(pattern, app, "")
        except (re.error, IndexError) as error:
            raise ValueError(
                f"{pattern!r} = {app!r} needs a valid regular expression and name: {error}"
            ) from None
    return rules


def _one_per_hour(prices: tuple[float, ...]) -> tuple[float, ...]:
    """Check that a tariff is empty, or has a price for each hour of the day."""
    if len(prices) not in (0, 24):
        raise ValueError(f"give 24 prices, one for each hour of the day, and not {len(prices)}")
    return prices


class Thermal(Section):
    """The [thermal] section: how nodes are compared with their peers."""

    window_hours: Literal[1, 2, 3, 4, 6, 8, 12, 24] = Field(
        default=6,
        description="Length of the time windows in which each node gets a temperature band",
    )
    lookback_days: int = Field(
        default=7,
        ge=1,
        le=3650,
        description="Number of recent days that hotspots and the node order are based on",
    )
    margin_c: float = Field(
        default=4.0,
        gt=0,
        description="A node must run at least this many °C above its peers to count as hot",
    )


# Each signal that has a limit is a setting, such as `cpu_c`.
_LIMITED = {f"{name}_c": SIGNALS[name] for name in SENSORS_WITH_LIMITS}
_optional: dict[str, Any] = {name: (float | None, Field(None, gt=0)) for name in _LIMITED}
_defaults: dict[str, Any] = {
    name: (
        float,
        Field(
            float(signal.limit_c or 0),
            gt=0,
            description=f"Limit of the {signal.words} temperature, in °C",
        ),
    )
    for name, signal in _LIMITED.items()
}

if TYPE_CHECKING:
    NodeTypeLimits = Section
    _SiteLimits = Section
else:
    NodeTypeLimits = create_model(
        "NodeTypeLimits",
        __base__=Section,
        __doc__="A [limits.node_types.NAME] section: the limits of one node type, in °C.",
        **_optional,
    )
    _SiteLimits = create_model("_SiteLimits", __base__=Section, **_defaults)


class Limits(_SiteLimits):
    """The [limits] section: limits of temperature and power, and cooling setpoints.

    The limits that apply to a node are in the table `node_limits`. Read them from there.
    """

    ashrae_class: Literal["A1", "A2", "A3", "A4"] = Field(
        default="A1",
        description="ASHRAE class of the hardware, A1 to A4; it scales the rack cooling index",
    )
    supply_setpoint_c: float | None = Field(
        default=None,
        description=(
            "The cooling's setpoint for supply air; drawn in the report, and used with whatif.cop"
        ),
    )
    return_setpoint_c: float | None = Field(
        default=None, description="The cooling's setpoint for return air; drawn in the report"
    )
    rack_kw: float | None = Field(
        default=None,
        gt=0,
        description="Power limit of each rack that has no rack_limit_kw in the inventory, in kW",
    )
    node_types: dict[str, NodeTypeLimits] = Field(default={})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def stated(self) -> list[str]:
        """List the temperature limits that the file states, even if they equal the default.

        A stated limit overrides the hardware's. As a computed field, this goes into fingerprints.
        """
        return [name for name in NodeTypeLimits.model_fields if name in self.model_fields_set]


class Cost(Section):
    """The [cost] section: the prices of electricity and of hardware, emissions, and the PUE."""

    price_per_kwh: float | None = Field(
        default=None, ge=0, description="Price of one kWh of electricity"
    )
    price_per_core_hour: float | None = Field(
        default=None, ge=0, description="Price of one core for an hour, without its electricity"
    )
    price_per_gpu_hour: float | None = Field(
        default=None, ge=0, description="Price of one GPU for an hour, without its electricity"
    )
    currency: str = Field(default="", description='Currency to show with costs, such as "EUR"')
    co2_g_per_kwh: float | None = Field(
        default=None, ge=0, description="Grams of CO2 emitted per kWh of electricity"
    )
    price_by_hour: Annotated[tuple[float, ...], AfterValidator(_one_per_hour)] = Field(
        default=(),
        description="24 prices, for each local hour from midnight; they replace price_per_kwh",
    )
    pue: float | None = Field(
        default=None,
        ge=1,
        le=5,
        description="Facility energy per kWh of IT energy, for days without the facility's meters",
    )


class Report(Section):
    """The [report] section: how far back reports reach, and whether they name users."""

    keep_days: int = Field(
        default=30,
        ge=0,
        le=36_500,
        description="Days to keep the dated copies of the report; 0 keeps none",
    )
    lookup_days: int = Field(
        default=28,
        ge=1,
        le=36_500,
        description="Days of jobs that the pages can look up; `coldaisle show` reaches them all",
    )
    pseudonyms: bool = Field(
        default=False,
        description="Replace the names of users, accounts, jobs and applications in reports",
    )


class Workload(Section):
    """The [workload] section: how jobs get their intensity and application."""

    busy_cpu_pct: float = Field(
        default=90.0,
        gt=0,
        le=100,
        description="Cores count as busy at or above this CPU utilisation, in percent",
    )
    busy_share: float = Field(
        default=0.6,
        gt=0,
        le=1,
        description=(
            "By sensors, a job is CPU-intensive if its cores are busy for this share of its run"
        ),
    )
    cpu_efficiency: float = Field(
        default=0.7,
        gt=0,
        le=1,
        description=(
            "By accounting, a job is CPU-intensive if it uses this share of the CPU time that it"
            " holds"
        ),
    )
    memory_share: float = Field(
        default=0.5,
        gt=0,
        description=(
            "A job is memory-intensive if it uses this share of the memory that goes with its cores"
        ),
    )
    memory_per_core_gb: float = Field(
        default=4.0,
        gt=0,
        description="Memory per core to assume for nodes whose size is not in the inventory",
    )
    idle_share: float = Field(
        default=0.4,
        gt=0,
        le=1,
        description="A job that uses less than this share of its cores or GPUs counts as wasteful",
    )
    half_life_days: float = Field(
        default=14.0,
        gt=0,
        description=(
            "A job's weight in a user's or application's profile halves after this many days"
        ),
    )
    apps: Annotated[dict[str, str], AfterValidator(_app_rules)] = Field(
        default={},
        description=(
            "Map regular expressions on job names to applications, such as"
            """ { '(?i)gmx|gromacs' = "gromacs" }"""
        ),
    )


class Edp(Section):
    """The [edp] section: what the predictors of energy-delay product learn from."""

    lookback_days: int = Field(
        default=90,
        ge=1,
        le=3650,
        description="Number of recent days of jobs that the predictors learn from",
    )
    max_slowdown: float = Field(
        default=0.05,
        ge=0,
        le=1,
        description="The most that an advised GPU clock may slow a job; 0.05 means 5%",
    )
    default_node_type: str | None = Field(
        default=None,
        description=(
            "Node type for profiling runs; if unset, the type on which most applications were swept"
        ),
    )


class Placement(Section):
    """The [placement] section: how nodes are scored and classed, and when advice expires."""

    tier_margin_c: float = Field(
        default=1.5,
        gt=0,
        description=(
            "A node is warm if its score is this many °C above zero, and cool if it is as far below"
        ),
    )
    power_weight_c: float = Field(
        default=0.5,
        ge=0,
        description="°C added to a node's score for each percent of extra power that it draws",
    )
    epsilon: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="Slowdown allowed when choosing the power cap `epsilon_cap_w`; 0.1 means 10%",
    )
    stale_days: int = Field(
        default=7,
        ge=1,
        le=3650,
        description=(
            "Once the data is older than this many days, schedulers ignore the advice and"
            " `place` warns"
        ),
    )


class Steering(Section):
    """The [steering] section: what the exported files make the scheduler do."""

    slurm_conf: str = Field(
        default="", description="Path of slurm.conf; needed to export Slurm's files"
    )
    lsb_hosts: str = Field(
        default="",
        description="Path of LSF's lsb.hosts; needed only if it holds host groups from coldaisle",
    )
    partitions: tuple[str, ...] = Field(
        default=(),
        description=(
            'Partitions or queues whose jobs are steered, or ["*"] for all;'
            " other jobs only get advice"
        ),
    )
    share: float = Field(
        default=1.0,
        ge=0,
        le=1,
        description="Share of those partitions' jobs to steer, 0 to 1; they are chosen at random",
    )
    ignore: tuple[SteeringLimit, ...] = Field(
        default=(),
        description=(
            'Steer even where a job could be split across switches ("topology"), preempt others'
            ' ("preemption") or wake a node ("power")'
        ),
    )
    tune: tuple[Literal["threads", "frequency"], ...] = Field(
        default=(),
        description='What coldaisle may change in jobs that opt in: "threads", "frequency"',
    )
    gpu_partitions: tuple[str, ...] = Field(
        default=(),
        description='Partitions whose jobs Slurm gives their advised GPU clock, or ["*"] for all',
    )
    gpu_share: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Share of those jobs that get a clock on trial; they are chosen at random",
    )


class Whatif(Section):
    """The [whatif] section: the size of the nightly replay, and what it assumes."""

    days: int = Field(
        default=3,
        ge=0,
        le=90,
        description="Number of recent days to replay each night; 0 turns the replay off",
    )
    most_jobs: int = Field(
        default=30_000,
        ge=1,
        description="The nightly replay is cut short after this many jobs have started",
    )
    tie_breaks: int = Field(
        default=5,
        ge=1,
        le=100,
        description=(
            "Number of replays to average for `first_fit` and `installed`, each breaking ties"
            " between nodes differently. A very large replay gets fewer"
        ),
    )
    cop: tuple[float, float, float] | None = Field(
        default=None,
        description=(
            "[a, b, c] in your cooling's coefficient of performance a + b·T + c·T², for supply"
            " air at T °C"
        ),
    )
    active_share: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Share of each type's nodes that stay on when idle nodes are switched off",
    )
    off_after_s: int = Field(
        default=1800, ge=1, le=10**7, description="Idle seconds after which a node is switched off"
    )
    boot_s: int = Field(
        default=300, ge=0, le=10**4, description="Seconds that a node takes to boot"
    )
    off_w: float = Field(default=15.0, ge=0, description="Watts that a node draws while it is off")
