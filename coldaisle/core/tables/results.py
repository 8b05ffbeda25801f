"""The tables about job profiles, predictions and placement."""

from dataclasses import replace

from .attention import UNFIT
from .inputs import JOB_KEY, KNOBS, NODE
from .schema import BOOL, FLOAT, INT, TEXT, TIME, Column, Table, choice

INTENSITIES = ("cpu", "memory", "cpu_memory", "light", "gpu", "unknown")

_INTENSITY = choice("intensity", "Kind of work", INTENSITIES, required=False)

_USE = (
    Column("cpu_use", FLOAT, "CPU use, as a share of the cores held"),
    Column("mem_use", FLOAT, "Memory use, as a share of the memory that goes with the cores held"),
)
_PROFILE = (
    _INTENSITY,
    Column(
        "confidence", FLOAT, "Share of the labelled jobs' weight that has this intensity, 0 to 1"
    ),
    *_USE,
    Column("jobs", INT, "Number of jobs in the lake"),
    Column("core_hours", FLOAT, "Core-hours that the jobs held, with running jobs so far"),
    Column("gpu_hours", FLOAT, "GPU-hours that they held; null if none is known"),
    Column("energy_kwh", FLOAT, "Energy charged to the jobs"),
    Column("coverage", FLOAT, "Share of the ended jobs' node time for which energy is known"),
)
_APP = Column("app", TEXT, "Application")
_USER = Column("user_name", TEXT, "User who owns the jobs")

JOB_PROFILES = Table(
    "job_profiles",
    "Each job's measured CPU and memory use, and its intensity. The intensity is null if the"
    " data does not show it.",
    key=("job_id", "attempt"),
    columns=(
        *JOB_KEY,
        _INTENSITY,
        *_USE,
        replace(
            _INTENSITY,
            name="early_intensity",
            meaning="The intensity that the nodes' sensors showed in the job's first 15 minutes",
        ),
    ),
    daily=True,
    of_jobs=True,
)

USER_PROFILES = Table(
    "user_profiles",
    "Modelled. Each user's typical intensity and use. Jobs with more core-hours and recent jobs"
    " have more weight.",
    key=("user_name",),
    nullable_key=("user_name",),
    columns=(_USER, *_PROFILE),
)

APP_PROFILES = Table(
    "app_profiles",
    "Modelled. Each application's typical intensity and use. Jobs with more core-hours and"
    " recent jobs have more weight.",
    ("app",),
    (_APP, *_PROFILE),
)


def _forecast_columns(name: str, unit: str, meaning: str) -> tuple[Column, ...]:
    """Declare the columns of a forecast value and its 80% interval."""
    return (
        Column(f"{name}_{unit}", FLOAT, meaning),
        Column(f"{name}_low_{unit}", FLOAT, f"Low end of the 80% interval of `{name}_{unit}`"),
        Column(f"{name}_high_{unit}", FLOAT, f"High end of the 80% interval of `{name}_{unit}`"),
    )


JOB_FORECASTS = Table(
    "job_forecasts",
    "Modelled. A forecast for each job, made only from jobs that ended before it was submitted.",
    key=("job_id", "attempt"),
    nullable_key=("app",),
    columns=(
        *JOB_KEY,
        Column("submitted", TIME, "When the job was submitted, or its start if that is unknown"),
        *_forecast_columns("time", "s", "Forecast run time"),
        *_forecast_columns("power", "w", "Forecast mean power"),
        *_forecast_columns("edp", "js", "Forecast energy-delay product (EDP)"),
        Column(
            "method",
            TEXT,
            "How the run time was forecast: boosted `trees`, or the `recent_median` of similar"
            " jobs",
        ),
        _INTENSITY,
        Column(
            "intensity_method",
            TEXT,
            "How the intensity was forecast: by a `classifier`, from the last similar job"
            " (`last_like_job`), or from the user's last job (`users_last_job`)",
        ),
        Column(
            "baseline_edp_js",
            FLOAT,
            "A simple forecast to compare with: the median EDP of the user's earlier jobs",
        ),
        Column("last_time_s", FLOAT, "A simple forecast to compare with: the last like job's time"),
        Column("last_power_w", FLOAT, "Likewise its power per CPU, times this job's CPUs"),
        Column(
            "baseline_intensity",
            TEXT,
            "A simple forecast to compare with: the intensity of the user's last job",
        ),
    ),
    daily=True,
    of_jobs=True,
)


def _ratio_columns(name: str, meaning: str) -> tuple[Column, ...]:
    """Declare the columns of a ratio between two groups of jobs, with its interval and verdict."""
    return (
        Column(name, FLOAT, meaning),
        Column(f"{name}_low", FLOAT, f"Low end of the 95% interval of `{name}`"),
        Column(f"{name}_high", FLOAT, f"High end of the 95% interval of `{name}`"),
        Column("submissions", INT, "Number of submissions on the smaller side of the comparison"),
        Column(
            "verdict",
            TEXT,
            "`lower` or `higher` if the whole interval is below or above 1, otherwise `unclear`",
        ),
    )


APP_COMPARISONS = Table(
    "app_comparisons",
    "Modelled. How one user's application ran on other node types or CPU counts, compared with"
    " the usual choice.",
    key=("user_name", "app", "factor", "choice"),
    nullable_key=("user_name", "app", "choice"),
    columns=(
        _USER,
        _APP,
        Column("factor", TEXT, "What is compared: `node_type` or `cpus`"),
        Column("choice", TEXT, "The other node type or number of CPUs"),
        Column("usual", TEXT, "The node type or number of CPUs with the most submissions"),
        *_ratio_columns("edp_ratio", "EDP with `choice` divided by EDP with `usual`"),
        Column("time_ratio", FLOAT, "Run time with `choice` divided by run time with `usual`"),
    ),
)

SHARING_SLOWDOWN = Table(
    "sharing_slowdown",
    "Modelled. How much longer jobs ran on a shared node than similar jobs ran alone.",
    key=("intensity", "neighbour", "freq_mhz"),
    nullable_key=("freq_mhz",),
    columns=(
        _INTENSITY,
        Column("neighbour", TEXT, "The most common intensity among the other jobs on the node"),
        Column("freq_mhz", FLOAT, "Core clock frequency; null if the job records give none"),
        *_ratio_columns("slowdown", "Run time on a shared node divided by run time alone"),
    ),
)

_ESTIMATE = (
    _APP,
    Column("user_name", TEXT, "User that the row applies to; null means any user"),
    Column("node_type", TEXT, "Hardware model of the node; null means any type"),
    *KNOBS,
    Column("time_s", FLOAT, "Run time at this setting"),
    Column("energy_j", FLOAT, "Energy at this setting"),
    Column("edp_js", FLOAT, "Energy-delay product (EDP): `energy_j` times `time_s`"),
    Column(
        "basis",
        TEXT,
        "`measured`, `predicted`, or `default`: how the application runs today, with no change"
        " shown to be better",
    ),
)
_ESTIMATE_KEY = ("app", "user_name", "node_type", *(knob.name for knob in KNOBS))

EDP_ESTIMATES = Table(
    "edp_estimates",
    "Each application's run time, energy and EDP at each setting that it may be given, from"
    " sweeps.",
    key=_ESTIMATE_KEY,
    nullable_key=_ESTIMATE_KEY,
    columns=_ESTIMATE,
)

JOB_ESTIMATES = Table(
    "job_estimates",
    "Modelled. Like `edp_estimates`, for each user's application that has no sweep. Its jobs at the"
    " default setting are its profiling run. It has rows only if another setting seems better.",
    key=_ESTIMATE_KEY,
    nullable_key=_ESTIMATE_KEY,
    columns=_ESTIMATE,
)

APP_FORECASTS = Table(
    "app_forecasts",
    "Modelled. A forecast of each user's next job of each application, from past jobs. Each node"
    " type that was shown to be better adds a row.",
    key=_ESTIMATE_KEY,
    nullable_key=_ESTIMATE_KEY,
    columns=_ESTIMATE,
)

SWEEP_REGRETS = Table(
    "sweep_regrets",
    "How well each predictor chooses a setting for a swept application, when it is trained"
    " without that application's family.",
    key=("predictor", "app"),
    columns=(
        Column(
            "predictor",
            TEXT,
            "`trees`, `network` (neural), `fixed` (the setting that is best on average) or"
            " `default` (the default setting)",
        ),
        _APP,
        Column(
            "regret", FLOAT, "EDP at the predictor's choice divided by the lowest EDP; 1 is best"
        ),
        Column("used", BOOL, "Whether coldaisle follows this predictor"),
    ),
)

MODEL_SCORES = Table(
    "model_scores",
    "Each model's error on data that it was not trained on, and a baseline's. Lower is better.",
    key=("model", "metric", "baseline"),
    columns=(
        Column("model", TEXT, "Name of the model"),
        Column("metric", TEXT, "Name of the error measure"),
        Column("value", FLOAT, "The model's error"),
        Column("baseline", TEXT, "The simple rule that the model is compared with"),
        Column("baseline_value", FLOAT, "The baseline's error on the same data"),
        Column(
            "cases",
            INT,
            "Number of applications, submissions, jobs or steps that the errors were measured on",
        ),
    ),
)

PLACEMENT = Table(
    "placement",
    "Where and how each application should run: its best setting on each node type, ranked by EDP.",
    key=("app", "user_name", "partition", "rank"),
    nullable_key=("app", "user_name", "partition"),
    columns=(
        *_ESTIMATE[:2],
        Column(
            "partition", TEXT, "The partition in which such jobs mostly run on that type of node"
        ),
        Column("rank", INT, "Rank by EDP, from 1; the later ranks are fallbacks"),
        *_ESTIMATE[2:],
        Column(
            "epsilon_cap_w",
            FLOAT,
            "The lowest power cap that slows the application by at most `placement.epsilon`",
        ),
        Column(
            "gpu_freq_mhz", FLOAT, "The GPUs' clock, from `clock_advice`; null for their default"
        ),
    ),
)

NODE_PLACEMENT = Table(
    "node_placement",
    "Modelled. The order in which jobs of each intensity should fill the nodes.",
    key=("intensity", "rank"),
    columns=(
        _INTENSITY,
        NODE,
        Column("rank", INT, "Position in the order, from 1, best first"),
        Column("tier", INT, "Group of neighbouring ranks whose nodes have the same class, from 1"),
        Column("node_type", TEXT, "Hardware model of the node"),
        Column(
            "node_class", TEXT, "Thermal class of the node: `cool`, `normal`, `warm` or `hotspot`"
        ),
        Column(
            "score_c",
            FLOAT,
            "Excess temperature, plus `placement.power_weight_c` for each percent of extra"
            " power; null without data",
        ),
        Column(
            "silent",
            BOOL,
            "Whether the node is off or sends no readings. Such nodes follow those that report",
        ),
        choice(
            "unfit", "Why the node comes last in every order, if it does", UNFIT, required=False
        ),
    ),
)
