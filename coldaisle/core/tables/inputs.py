"""The input tables of nodes, jobs, sweeps and notes, and the problems in the inputs."""

import polars as pl

from .schema import DATE, FLOAT, INT, TEXT, TIME, Column, Table, choice

DAY = Column("day", DATE, "UTC day")
NODE = Column("node", TEXT, "Host name of the node")
JOB_KEY = (
    Column("job_id", TEXT, "Job ID, as the scheduler prints it"),
    Column(
        "attempt",
        INT,
        "Number of the attempt, from 1. A requeue, a rerun or a reuse of the ID adds one",
    ),
)
# What a sweep can vary on one node type.
KNOBS = (
    Column("threads", INT, "Number of threads or ranks"),
    Column("freq_mhz", FLOAT, "Core clock frequency"),
    Column("mem_freq_mhz", FLOAT, "Memory clock frequency"),
    Column("power_cap_w", FLOAT, "Power cap"),
)
# The states of a job that has not ended.
UNFINISHED_STATES = ("PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING")
# The state of a job whose record says that it ran for longer than it can have.
RUNAWAY = "RUNAWAY"

_NODE_COLUMNS = (
    NODE,
    Column("room", TEXT, "Machine room"),
    Column("rack", TEXT, "Rack name"),
    Column("chassis", TEXT, "Enclosure that the node shares with other nodes"),
    Column("slot", INT, "Position in the rack; a higher slot has a larger number"),
    Column("node_type", TEXT, "Hardware model. Only nodes of the same type are peers"),
    Column(
        "cooling",
        TEXT,
        "Kind of cooling, such as `air` or `liquid`. Only nodes with the same kind are peers",
    ),
    Column("loop", TEXT, "The coolant loop, or branch of one, that the node is on"),
    Column("cdu", TEXT, "The coolant distribution unit that serves the node"),
    Column("rack_limit_kw", FLOAT, "The most power that the node's rack may draw"),
    Column("cores", INT, "Number of CPUs, as the scheduler counts them"),
    Column("gpus", INT, "Number of GPUs"),
    Column("memory_gb", FLOAT, "Memory size, in units of 2^30 bytes"),
    Column(
        "in_service_from",
        TIME,
        "When the present hardware entered service. The thermal models ignore earlier days,"
        " which belong to replaced hardware",
    ),
    Column("in_service_until", TIME, "When the node is retired. It then leaves the exports"),
)

INVENTORY = Table(
    "inventory", "The nodes as the site's inventory lists them.", ("node",), _NODE_COLUMNS
)

NODES = Table(
    "nodes",
    "All nodes: those in `inventory`, and every other node that has telemetry.",
    ("node",),
    _NODE_COLUMNS,
)

JOBS = Table(
    "jobs",
    "One row per attempt at a job, including pending and running jobs. Times are on the"
    " sensors' clock, by `clock_offsets`.",
    key=("job_id", "attempt"),
    columns=(
        *JOB_KEY,
        Column("user_name", TEXT, "User who owns the job"),
        Column("account", TEXT, "Account or project that the job is charged to"),
        Column("partition", TEXT, "Partition or queue"),
        Column("qos", TEXT, "Quality of service"),
        Column("job_name", TEXT, "Name that the job was submitted with"),
        Column(
            "app",
            TEXT,
            "Application. It comes from the setting `workload.apps`, else from the job's record,"
            " else from the job name without its folder, trailing numbers or script extension",
        ),
        Column(
            "state",
            TEXT,
            "State in Slurm's terms, such as `COMPLETED` or `RUNNING`. A `RUNAWAY` job's recorded"
            " end cannot be true, so its `end_time` is the latest that is possible",
        ),
        Column(
            "exit_code",
            INT,
            "Exit status. For a job ended by a signal, the signal's number plus 128 (in PBS,"
            " plus 256)",
        ),
        Column("submit_time", TIME, "When the job was submitted"),
        Column("start_time", TIME, "When the job started; null if it has not"),
        Column("end_time", TIME, "When the job ended; null if it has not"),
        Column("elapsed_s", FLOAT, "Run time, without any time spent suspended"),
        Column("time_limit_s", FLOAT, "Requested time limit"),
        Column("cpus", INT, "Number of CPUs held, over all nodes"),
        Column("gpus", INT, "Number of GPUs held, over all nodes; null if GPUs are not accounted"),
        Column("nodes", pl.List(TEXT), "Host names of the job's nodes, each listed once"),
        Column("constraints", TEXT, "Node features that the job requested"),
        Column(
            "freq_mhz", FLOAT, "Core clock frequency that the job ran at, if a job table gives it"
        ),
        Column("cpu_s", FLOAT, "CPU time used"),
        Column("mem_request_bytes", INT, "Memory requested for the whole job"),
        Column(
            "mem_peak_bytes",
            INT,
            "Peak memory of the whole job; in Slurm, that of its largest job step",
        ),
        Column(
            "reported_energy_j",
            FLOAT,
            "Energy that the scheduler reports. It covers whole nodes, even shared ones",
        ),
        Column(
            "advice",
            TEXT,
            "The advice that coldaisle recorded at submission, as `mode:intensity:preference`. A"
            " GPU clock follows as `:tuned1110`, `:control1110` or, if the user chose it,"
            " `:own1110`",
        ),
        Column("raw_id", TEXT, "Slurm's JobIDRaw: the plain number of a task in a job array"),
        Column(
            "gpu_ids",
            TEXT,
            "The numbers of the GPUs held, such as `0-1,3`. A semicolon separates those of each of"
            " the job's `nodes`",
        ),
    ),
    daily=True,
    of_jobs=True,
)

NODE_SIGHTINGS = Table(
    "node_sightings",
    "Measured. What each of the scheduler's events and snapshots says about a node. `node_states`"
    " is made from these rows.",
    key=("time", "node", "state", "start_time", "end_time", "reason"),
    nullable_key=("node", "state", "start_time", "end_time", "reason"),
    columns=(
        Column("time", TIME, "When the snapshot was taken, or the event began"),
        Column("node", TEXT, "Host name; null for all nodes that a snapshot does not list"),
        choice(
            "state",
            "The node's state; null if it gets no jobs, but is not known to be down or drained",
            ("up", "down", "drained"),
            required=False,
        ),
        Column("start_time", TIME, "Since when the node has got no jobs, if the record says so"),
        Column("end_time", TIME, "When the event ended; null in an open event and in a snapshot"),
        Column("reason", TEXT, "The reason as it was printed, which may be cut short"),
    ),
    daily=True,
)

NODE_STATES = Table(
    "node_states",
    "Measured. The periods in which the scheduler gave a node no jobs. A node's periods do not"
    " overlap.",
    key=("node", "start_time"),
    columns=(
        NODE,
        choice("state", "Why it got none", ("down", "drained")),
        Column("start_time", TIME, "When the node got this state and reason"),
        Column("end_time", TIME, "When that ended; null if it has not"),
        Column("reason", TEXT, "The reason that the scheduler or an operator gave"),
    ),
)

SWEEPS = Table(
    "sweeps",
    "Measured. One row per run of an application at one setting.",
    key=("app", "node_type", *(knob.name for knob in KNOBS), "run"),
    nullable_key=("node_type", "threads", "freq_mhz", "mem_freq_mhz", "power_cap_w"),
    columns=(
        Column("app", TEXT, "Application"),
        Column(
            "app_family",
            TEXT,
            "Name shared by near-copies of one application. They are held out together when a"
            " predictor is scored",
        ),
        Column("node_type", TEXT, "Hardware model of the node"),
        *KNOBS,
        Column("run", INT, "Number of the run, from 1, among the repeats of this setting"),
        Column("time_s", FLOAT, "Run time"),
        Column("energy_j", FLOAT, "Energy of the run"),
        Column(
            "energy_method",
            TEXT,
            "How the energy was obtained, such as `rapl`; `estimate` means that it was not"
            " measured",
        ),
        Column(
            "counters",
            pl.List(pl.Struct({"name": TEXT, "value": FLOAT})),
            "Every other numeric column of the sweep file, as pairs of name and value",
        ),
    ),
)

NOTES = Table(
    "notes",
    "What operators recorded in notes.toml: one row per note and node.",
    key=("time", "kind", "node", "until", "text"),
    nullable_key=("node", "until", "text"),
    columns=(
        Column("kind", TEXT, "`repair`, `change`, `ack` (an acknowledged problem) or `incident`"),
        Column("node", TEXT, "Host name; null for a note that concerns every node"),
        Column("time", TIME, "When the incident began, or else when the thing was done"),
        Column("until", TIME, "When the acknowledgement expires, or the incident ended"),
        Column("text", TEXT, "The operator's comment"),
    ),
)

REJECTS = Table(
    "rejects",
    "Input records that could not be used, each with the reason.",
    key=("source", "line", "reason", "text"),
    nullable_key=("source", "line", "text"),
    columns=(
        Column("source", TEXT, "The file that holds the record"),
        Column(
            "line", INT, "Line number, from 1; in Parquet and `sacct --json`, the record's number"
        ),
        Column("reason", TEXT, "What is wrong with the record"),
        Column("text", TEXT, "The record's first 2,000 characters"),
    ),
)

FINDINGS = Table(
    "findings",
    "What an operator should know about the data, and what each missing input would enable.",
    key=("kind", "subject", "message"),
    nullable_key=("subject",),
    columns=(
        Column("kind", TEXT, "Kind of finding, such as `unreadable_file` or `missing_input`"),
        Column("severity", TEXT, "`error`, `warning` or `info`"),
        Column("subject", TEXT, "The file, node or table that the finding is about"),
        Column("value", FLOAT, "A count or size; `message` says of what"),
        Column("message", TEXT, "What was found, its cause, and how to fix it"),
        Column(
            "first_seen",
            TIME,
            "When the problem first shows in the data; null where no time applies",
        ),
        Column(
            "last_seen", TIME, "When the problem last shows in the data; null where no time applies"
        ),
    ),
)
