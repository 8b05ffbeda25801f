"""Commands that change a scheduler: `apply` and `deploy`."""

import os
import shutil
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from coldaisle.core.atomic import file_lock
from coldaisle.core.errors import ColdaisleError, UsageError
from coldaisle.core.local_times import stamp
from coldaisle.core.tables import SWEEPS, WHATIF
from coldaisle.lake.site import SETTINGS_FILE, SitePaths
from coldaisle.placement.place import load_placement_model
from coldaisle.schedulers.deploy.workload import Terraform, Workload
from coldaisle.schedulers.export.manifest import read_exported, was_exported_with
from coldaisle.schedulers.install.change import History, Target, apply_change, diff_states
from coldaisle.schedulers.install.kubernetes import Kubernetes
from coldaisle.schedulers.install.lsf import Lsf
from coldaisle.schedulers.install.slurm import Slurm

from .options import FormatOption, SiteOption
from .text_output import Format, print_message, show_record


class Scheduler(StrEnum):
    """A scheduler that `apply` can configure."""

    SLURM = "slurm"
    LSF = "lsf"
    KUBERNETES = "kubernetes"


def apply(
    scheduler: Annotated[
        Scheduler, typer.Argument(help="The scheduler to configure.")
    ] = Scheduler.SLURM,
    yes: Annotated[
        bool, typer.Option("--yes", help="Make the changes. Without --yes, they are only shown.")
    ] = False,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Undo the last change that `apply` made.")
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Undo all the changes that `apply` has made.")
    ] = False,
    site: SiteOption = Path(),
) -> None:
    """Install the exported placement in a scheduler.

    The command prints the changes to the scheduler's configuration as a diff. It makes them only
    if you add --yes, and the same is true with --rollback and --remove.
    """
    if rollback and remove:
        raise UsageError("Give either --rollback or --remove, not both.")
    folder = SitePaths.open(site)
    target = _install_target(folder, scheduler)
    history = History(folder.applied / scheduler)
    with file_lock(
        folder.applied / ".lock", lambda: print_message("... waiting for another `apply` to finish")
    ):
        before = target.current()
        if rollback or remove:
            after = target.restored(history.last() if rollback else {})
        else:
            after = target.wanted(read_exported(folder.exports, scheduler))
            for note in [
                _expected_gain(folder, scheduler),
                *_staleness(folder),
                *target.notes(),
            ]:
                print_message(f"note: {note}")
        # Make the change before printing the diff. If the output is piped to a program that exits
        # early, such as `head`, printing fails and ends this command.
        if yes and after != before:
            apply_change(target, before, after, None if rollback else history)
        elif yes:
            # The files are right, but the running scheduler may still differ from them.
            target.install(after)
        if rollback and yes:
            history.pop()
    for line in diff_states(before, after):
        print(line.encode(errors="replace").decode())
    if after == before:
        print_message("There is nothing to change.")
    else:
        print_message("Done." if yes else "Nothing was changed. Add --yes to make these changes.")


def _staleness(folder: SitePaths) -> list[str]:
    """Return a warning if the data is missing or too old to steer by."""
    model = load_placement_model(folder.root)
    return [f"{warning} These files will steer no job." for warning in model.staleness_warnings()]


def _expected_gain(folder: SitePaths, scheduler: Scheduler) -> str:
    """Return what the nightly replay found that steering would gain."""
    if not was_exported_with(folder.exports, folder.settings.steering):
        return (
            "The exports and the replay were not made with your present [steering] settings. Use"
            " `coldaisle run` first."
        )
    rows = folder.lake.read(WHATIF).filter(policy="installed")
    if rows.is_empty():
        return (
            "There is no replay of this site's jobs, so it is unknown whether steering gains"
            " anything. `coldaisle whatif` says what is missing."
        )
    if scheduler is not Scheduler.SLURM:
        scope = "by Slurm's rules, which this scheduler follows only in part"
    elif folder.settings.steering.partitions:
        scope = "with your [steering] settings"
    else:
        scope = "as if all partitions were steered, although `steering.partitions` has none yet"
    start, end = (stamp(t, folder.settings.timezone) for t in rows["start_time", "end_time"].row(0))
    return f"The jobs from {start} to {end} were replayed {scope}. {rows['summary'][0]}"


def _install_target(folder: SitePaths, scheduler: Scheduler) -> Target:
    """Return the object that reads and changes this scheduler's configuration."""
    steering = folder.settings.steering
    if scheduler is Scheduler.KUBERNETES:
        return Kubernetes()
    if scheduler is Scheduler.LSF:
        hosts = folder.root / steering.lsb_hosts if steering.lsb_hosts else None
        return Lsf(hosts, Path(os.environ.get("LSF_SERVERDIR", "$LSF_SERVERDIR")), print_message)
    if not steering.slurm_conf:
        raise UsageError(
            "The path of the scheduler's configuration file is not set. Set `slurm_conf` under"
            f" [steering] in {SETTINGS_FILE}, then run `coldaisle run`."
        )
    return Slurm(folder.root / steering.slurm_conf, steering, print_message)


def deploy(
    image: Annotated[
        str,
        typer.Argument(
            metavar="[IMAGE]",
            help="The container image. Give a digest, because a tag that moves is not noticed.",
        ),
    ] = "",
    run: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="The shell command to run in the container. Default: the image's own command.",
        ),
    ] = None,
    build: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="A shell command that builds the program first. Needs --workdir.",
        ),
    ] = None,
    workdir: Annotated[
        str | None, typer.Option(metavar="DIR", help="The working directory in the container.")
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--input",
            exists=True,
            dir_okay=False,
            help="An input file. If its contents change, the workload counts as a new one."
            " The file is not copied into the container. Repeat the option for more files.",
        ),
    ] = None,
    app: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The application's name in the sweeps. Default: the image's name and a hash of"
            " the workload.",
        ),
    ] = "",
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The memory to request, such as 4Gi.")
    ] = None,
    namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The Kubernetes namespace of the Job.")
    ] = "default",
    plan: Annotated[
        bool, typer.Option("--plan", help="Show Terraform's plan and launch nothing.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Run the workload again even if nothing has changed.")
    ] = False,
    destroy: Annotated[
        bool, typer.Option("--destroy", help="Remove the workload's Kubernetes Job.")
    ] = False,
    program: Annotated[
        str,
        typer.Option(
            "--terraform",
            metavar="PROGRAM",
            help="The Terraform program. Default: terraform if it is on PATH, otherwise tofu.",
        ),
    ] = "",
    site: SiteOption = Path(),
    style: FormatOption = Format.TABLE,
) -> None:
    """Launch a container on the Kubernetes node that suits it best.

    A new workload is launched as a profiling run, which measures it. A known workload gets the
    node and thread count that are predicted to be best. Without IMAGE, the command only collects
    the results of finished profiling runs.
    """
    from coldaisle.schedulers.deploy import profiling
    from coldaisle.schedulers.deploy.launch import (
        free_cpus,
        plan_launch,
        profiling_setting,
        running_job,
    )

    if plan and destroy:
        raise UsageError("Give either --plan or --destroy, not both.")
    if build and not workdir:
        raise UsageError("--build needs --workdir, the folder where the build puts its results.")
    if app and not (app[0].isalnum() and app.isprintable() and app == app.strip()):
        raise UsageError(
            f"{app!r} is not a valid name for --app. Start with a letter or digit, use only"
            " printable characters, and do not end with a space."
        )
    folder = SitePaths.open(site)
    workload = Workload(image, build, run, workdir, tuple(inputs or ()))
    program = program or ("terraform" if shutil.which("terraform") else "tofu")
    terraform = Terraform(program, folder.deployments / workload.name)
    app = app or workload.name
    with file_lock(
        folder.deployments / ".lock",
        lambda: print_message("... waiting for another `deploy` to finish"),
    ):
        if not plan:
            for message in profiling.collect_profiling_runs(folder):
                print_message(message)
        if not image:
            return
        if destroy:
            if not terraform.variables():
                raise UsageError(
                    "This workload has not been deployed. Give the same image, commands,"
                    " --workdir and --input files as when you deployed it."
                )
            terraform.destroy()
            return
        if running := running_job(workload.name):
            if again:
                raise ColdaisleError(
                    f"The Job {running['job']} is still running. Wait for it to end, or remove it"
                    " with --destroy."
                )
            reasons = ["The workload is still running, so its Job is left as it is."]
            show_record({"app": app, **running, "basis": "running", "reasons": reasons}, style)
            return
        default = profiling_setting(folder.lake.read(SWEEPS), folder.settings.edp.default_node_type)
        launch = plan_launch(
            load_placement_model(folder.root), app, default, free_cpus(workload.name)
        )
        # A new run number makes Terraform replace the Job.
        run_number = terraform.variables().get("run", 1)
        if again:
            run_number += 1
        variables = asdict(workload) | {
            "name": workload.name,
            "nodes": [launch.node] if launch.node else [],
            "cpus": launch.threads,
            "cpu_request": launch.cpu_request,
            "memory": memory,
            "namespace": namespace,
            "annotations": profiling.profiling_annotation(app, launch.setting)
            if launch.profiling
            else {},
            "run": run_number,
        }
        del variables["inputs"]
        for warning in launch.warnings:
            print_message(f"warning: {warning}")
        if plan:
            print(*launch.reasons, terraform.plan(variables), sep="\n")
            return
        launched = terraform.apply(variables)
    basis = "profiling" if launch.profiling else launch.setting.basis
    show_record({"app": app, **launched, "basis": basis, "reasons": launch.reasons}, style)
