"""The tables about faults that are not heat, and about the hours that faults cost."""

from .grids import PEERS
from .inputs import DAY, JOB_KEY, NODE
from .readings import GPU_HEALTH
from .schema import BOOL, FLOAT, INT, TEXT, TIME, Column, Table, choice

LOSS_CAUSES = ("slow", "fault", "down")

_PART = Column(
    "component", TEXT, "A GPU, such as `gpu3`, `cpu` for the node's CPUs together, or `coolant_in`"
)
_CHECK = Column("check", TEXT, "The check that found it, such as `xid` or `slow_clock`")
_FIGURE = Column(
    "figure",
    FLOAT,
    "The Xid code, the share of its clock or power that the part lacked, or the share of idle"
    " power that it had too much. Else 1",
)
_LOST = (
    Column("core_hours", FLOAT, "Core-hours lost"),
    Column("gpu_hours", FLOAT, "GPU-hours lost"),
)

HEALTH_NORMS = Table(
    "health_norms",
    "Modelled. What was usual for each group of peers on each day, which the health checks go by.",
    key=("day", "peers"),
    columns=(
        DAY,
        PEERS,
        Column("gpu_mhz", FLOAT, "A busy GPU's clock"),
        Column("gpu_top_w", FLOAT, "The most power that busy GPUs draw, taken for their limit"),
        Column("gpus_together", FLOAT, "1 if a node's GPUs are logged together, and else 0"),
        Column("gpus_always", FLOAT, "1 if they are logged whenever their node is, and else 0"),
        Column("has_gpus", FLOAT, "1 if the nodes have GPUs, and else 0"),
        Column("on_w", FLOAT, "The power under which a node is taken to be off"),
        Column("busy_pct", FLOAT, "The CPU use from which a node counts as busy"),
        Column("busy_w", FLOAT, "A busy node's power; null for nodes with GPUs"),
        Column("cpu_mhz", FLOAT, "A busy node's CPU clock"),
        Column("idle_w", FLOAT, "An idle node's power"),
    ),
    daily=True,
)

HEALTH_DAYS = Table(
    "health_days",
    "Measured. How each GPU, and each node's CPUs together, worked on each day.",
    key=("day", "node", "component"),
    columns=(
        DAY,
        NODE,
        _PART,
        Column("hours", FLOAT, "Hours with readings"),
        Column("busy_h", FLOAT, "Hours at work"),
        Column("idle_h", FLOAT, "For the CPUs, the hours in which the node was at rest"),
        Column("power_w", FLOAT, "Mean power at work; for the CPUs, that of the node"),
        Column("mhz", FLOAT, "Mean clock at work"),
        Column("speed", FLOAT, "`mhz` divided by the peers' in `health_norms`, without set clocks"),
        Column("limit_speed", FLOAT, "A GPU's clock under heavy work, divided by its peers' then"),
        Column("temperature_c", FLOAT, "A GPU's mean temperature at work"),
        Column(
            "siblings_c",
            FLOAT,
            "Modelled. What the node's typical GPU would have read at those times, at this GPU's"
            " power",
        ),
        Column("memory_c", FLOAT, "The highest temperature of a GPU's memory"),
        Column("xid", FLOAT, "The most serious Xid code on show, or 0"),
        *(
            Column(name, FLOAT, f"{meaning}, at its highest")
            for name, (meaning, _) in GPU_HEALTH.items()
            if name != "xid"
        ),
    ),
    daily=True,
)

HEALTH_SPELLS = Table(
    "health_spells",
    "Modelled. Each unbroken run of steps in which a health check showed trouble, cut at midnight.",
    key=("node", "component", "check", "start_time"),
    columns=(
        DAY,
        NODE,
        _PART,
        _CHECK,
        Column("start_time", TIME, "Start of its first step"),
        Column("end_time", TIME, "End of its last step"),
        _FIGURE,
        Column("job_id", TEXT, "The job whose other nodes were the only evidence; else null"),
        Column("sound_before_h", FLOAT, "Hours of that day before it that denied the trouble"),
        Column("sound_h", FLOAT, "Hours of that whole day that denied the trouble"),
    ),
    daily=True,
)

HEALTH_EPISODES = Table(
    "health_episodes",
    "Modelled. Each time that a GPU failed, or that a part was slow or drew too much at rest. An"
    " episode lasts until the readings deny it, or until a repair or a swap.",
    key=("node", "component", "check", "start_time"),
    columns=(
        NODE,
        _PART,
        Column("uuid", TEXT, "The GPU that was in that place; null if unknown"),
        choice("kind", "The kind of its ticket", ("fault", "slow", "power")),
        _CHECK,
        Column("start_time", TIME, "When it first showed"),
        Column("last_time", TIME, "When it last showed"),
        Column("is_over", BOOL, "Whether it has ended"),
        Column("is_repaired", BOOL, "Whether a repair or a swap has followed it"),
        Column("hours", FLOAT, "Hours in which it showed"),
        _FIGURE,
        Column("earlier", INT, "How often this part had trouble of this kind before"),
    ),
)

JOB_LOSSES = Table(
    "job_losses",
    "Modelled. The hours that slow or throttled parts cost each job, per day. A job waits for its"
    " slowest part, so all that the job holds is counted. Without a known job, only the part is.",
    key=("day", "node", "component", "job_id", "attempt"),
    nullable_key=("job_id", "attempt"),
    columns=(
        DAY,
        *JOB_KEY,
        NODE,
        _PART,
        Column("slow_h", FLOAT, "Hours in which this was the job's slowest part"),
        Column("slowdown", FLOAT, "The share of its speed that the part lacked then"),
        Column(
            "chance",
            FLOAT,
            "How likely the job held the part: 1 if that is recorded, and else estimated from when"
            " the GPU worked. The lost hours are multiplied by it",
        ),
        *_LOST,
    ),
    daily=True,
)

LOST_HOURS = Table(
    "lost_hours",
    "Modelled. The hours of hardware lost on each day, by the node to blame and the cause.",
    key=("day", "node", "cause"),
    columns=(
        DAY,
        NODE,
        choice(
            "cause",
            "Slow or throttled parts, GPUs that did not answer, or a node that was down or drained",
            LOSS_CAUSES,
        ),
        *_LOST,
        Column("cost", FLOAT, "Their cost at the prices under [cost]; null without a price"),
    ),
)
