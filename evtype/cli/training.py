"""The commands that train."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from evtype.cli import options as opt
from evtype.cli.console import call, duration, print_table
from evtype.errors import EvtypeError
lazy from evtype.experiment.forecast import Forecast


def demo(
    out: Annotated[Path, Option(help="The folder to fill. The same command again resumes.")],
    seed: opt.Seed = None,
    steps: opt.Steps = None,
    preset: opt.Preset = None,
    config: opt.Config = None,
    settings: opt.Set = None,
    device: opt.Device = "auto",
    save_every: opt.SaveEvery = None,
) -> None:
    """Train three small GPTs, and report whether they follow observations or experiments.

    It uses the short preset, quick, unless you give --preset, --steps, --config or --set.
    """
    print("Open", call("demo", locals(), settings=opt.assignments(settings)))


def train(
    out: Annotated[Path | None, Option(help="The run's folder.")] = None,
    evidence: Annotated[
        str | None,
        Option(
            help="The records in a prompt: obs (passive observations), probe (experiments on the "
            "queried variable), obs_probe (both), int (experiments on any variable) or none.",
            show_default="obs_probe",
        ),
    ] = None,
    alpha: Annotated[
        float | None,
        Option(
            help="The share of queries in which the cause is set, and not just seen.",
            show_default="1",
        ),
    ] = None,
    steps: opt.Steps = None,
    seed: opt.Seed = None,
    preset: opt.Preset = None,
    config: opt.Config = None,
    worlds: Annotated[
        str | None,
        Option(help="The causal systems to train on: a TOML file, or a kind such as opposed."),
    ] = None,
    snapshot: Annotated[
        list[str] | None, Option(help="Steps at which to keep a copy of the model.")
    ] = None,
    settings: opt.Set = None,
    device: opt.Device = "auto",
    save_every: opt.SaveEvery = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log to TensorBoard.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the run's size and expected time, and stop.")
    ] = False,
) -> None:
    """Train one model into a folder. The same command again resumes it."""
    snapshots = opt.whole_numbers("--snapshot", snapshot)
    changes = opt.assignments(settings)
    for name, value in opt.given(worlds=worlds, **{"watch.snapshots": snapshots}).items():
        if changes.setdefault(name, value) != value:
            raise EvtypeError(f"{name} is given both by a flag and by --set; give it once.")
    flags: dict[str, Any] = {
        "evidence": evidence,
        "alpha": alpha,
        "steps": steps,
        "seed": seed,
        "preset": preset,
    }
    flags |= {"config": config, "settings": changes, "device": device}
    if dry_run:
        return _print_forecast(call("dry_run", flags))
    if out is None:
        raise EvtypeError("Give the run's folder with --out.")
    run = call("train", flags, out=out, save_every=save_every, tensorboard=tensorboard)
    if os.environ.get("RANK", "0") == "0":
        print(f"The run {run.path} is finished, at step {run.step:,}.")
        _print_verdicts(run.metrics().iloc[-1].dropna())


def _print_verdicts(last: Any) -> None:
    if "hit" not in last:
        return
    rates = ", ".join(f"{last[name]:.0%} {name}" for name in ("hit", "flat", "reversed"))
    print(f"On validation worlds: {rates}.")
    if last["flat"] == 1 and not last.get("erased_hit"):
        print(
            "It has learned no slope. If its contexts show one, train into a new folder with more "
            "--steps, fewer worlds.variables, or worlds.intercept_sd of 0.5 or more."
        )


def _print_forecast(forecast: Forecast) -> None:
    how = "scaled up from fewer layers and contexts" if forecast.scaled else "timed"
    print(f"Parameters: {forecast.n_parameters:,}")
    print(f"Memory: at least {forecast.n_bytes / 1e9:.2g} GB")
    print(f"One step on {forecast.device}: {1000 * forecast.seconds_per_step:,.0f} ms ({how})")
    steps = forecast.config.training.steps
    print(f"Time to finish {steps:,} steps: about {duration(forecast.seconds)}")
    if forecast.will_compile:
        print("These steps were not compiled. The run will be, which makes it somewhat faster.")


def sweep(
    out: Annotated[Path, Option(help="The sweep's folder.")],
    grid: Annotated[
        list[str], Option(metavar="NAME=A,B", help="A setting and its values. Repeatable.")
    ],
    plot: opt.Plot = None,
    preset: opt.Preset = None,
    config: opt.Config = None,
    settings: opt.Set = None,
    workers: Annotated[
        int | None, Option(help="How many runs to train at once.", show_default="one per core")
    ] = None,
    slurm: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Submit to Slurm, as in partition=gpu. Repeatable."),
    ] = None,
    device: opt.Device = "auto",
) -> None:
    """Train and score every combination of some settings, into one table."""
    table = call(
        "sweep",
        locals(),
        grid={name: v if isinstance(v, list) else [v] for name, v in opt.assignments(grid).items()},
        settings=opt.assignments(settings),
        slurm=opt.assignments(slurm) or None,
    )
    rates = ("hit", "flat", "reversed", "false_effect")
    print_table(table.filter(["cell", "status", "condition", *rates, "ratio_true"]), rates)
    if "flat" in table:
        for cell in table.groupby("cell")["flat"].min().loc[lambda flat: flat == 1].index:
            print(f"Every answer of {cell} is flat; it may need more steps, in a new folder.")
    print(f"Wrote {out / 'sweep.csv'}")
    failed = table[table["status"] == "failed"]
    if len(failed):
        first = failed.iloc[0]
        raise EvtypeError(
            f"{len(failed)} cell(s) failed. The first, {first['cell']}: {first['error']}"
        )
