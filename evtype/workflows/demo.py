"""Train the three arms, show the switch, locate it, and write the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError
from evtype.files import write_text
from evtype.patching import NoWorlds
from evtype.patching.bench import FIRST_COLUMNS
from evtype.progress import Progress, silent
from evtype.reporting import demo_page
from evtype.reporting.findings import MIXED
from evtype.runs.folder import claim, is_finished
from evtype.runs.shipped import ARMS
from evtype.scoring import noise_floor
from evtype.settings import Settings
from evtype.tables import write_table
from evtype.workflows.config import RunConfig
from evtype.workflows.configure import configure_gpt, with_flags
from evtype.workflows.jobs import Job, run_jobs, worker_devices
from evtype.workflows.networks import network_of
from evtype.workflows.patch import patch
from evtype.workflows.report import DEMO_MANIFEST, report
from evtype.workflows.run import Run, open_reading_run
from evtype.workflows.score import erase, score
from evtype.workflows.show import show

WORLDS_COUNTED = 2000


class _Demo(Settings):
    obs_probe: RunConfig
    obs: RunConfig
    probe: RunConfig


def demo(
    out: str | Path,
    *,
    seed: int | None = None,
    steps: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    save_every: float | None = None,
    progress: Progress = silent,
) -> Path:
    """Fill the folder `out`, going on from where it stopped, and return the report's path."""
    out = Path(out)
    if "evidence.type" in (settings or {}):
        raise EvtypeError("The demo trains three evidence types; use `train` to choose one.")
    flags = {arm: with_flags(settings, evidence=arm, seed=seed, steps=steps) for arm in ARMS}
    arms = _Demo(**{arm: configure_gpt(config, flags[arm]) for arm in ARMS})
    _check(arms.obs_probe)
    # The longest job comes first, so that the other two share the second core.
    jobs = [
        Job(folder=out / "runs" / arm, config=each, save_every=save_every) for arm, each in arms
    ]
    devices = worker_devices(device, len(jobs))
    with claim(out, arms, DEMO_MANIFEST):
        todo = [job for job in jobs if not is_finished(job.folder, job.config)]
        for error in filter(None, run_jobs(todo, devices, progress)):
            raise EvtypeError(error)
        runs = {arm: open_reading_run(out / "runs" / arm) for arm in ARMS}
        if todo or not all((out / name).is_file() for name in demo_page.FILES):
            _measure(out, runs, device, progress)
        elif (out / demo_page.PAGE).is_file():
            return out / demo_page.PAGE
        return report(out)


def _check(mixed: RunConfig) -> None:
    network_of(mixed).check()
    if not any(case.slope_true.any() for case in mixed.battery(n_rep=1).cases()):
        raise EvtypeError("No test world has an effect whose sign to score; choose other worlds.")


def _measure(out: Path, runs: Mapping[str, Run], device: str, progress: Progress) -> None:
    options: dict[str, Any] = {"device": device, "progress": progress}
    scores = [score(runs[arm], **options) for arm in ("obs", "probe")]
    scores.insert(1, erase(runs[MIXED], least_squares=True, **options))
    write_table(pd.concat(scores), out / demo_page.SCORES)
    try:
        patching = patch(runs[MIXED], **options)
    except NoWorlds:
        patching = pd.DataFrame(columns=FIRST_COLUMNS)
    write_table(patching, out / demo_page.PATCHING)
    write_table(pd.DataFrame(map(_about, runs.values())), out / demo_page.ARMS)
    write_text(out / demo_page.WORLD, show(runs[MIXED]).model_dump_json())


def _about(run: Run) -> dict[str, Any]:
    config = run.config
    n_steps = max(8, WORLDS_COUNTED // config.training.batch)
    trap_worlds, trap_queries = config.stream().trap_shares(n_steps)
    return {
        "arm": run.arm,
        "seed": config.seed,
        "parameters": config.model.n_parameters,
        "steps": run.step,
        "seconds": run.metrics()["seconds"].iloc[-1],
        "passive": config.evidence.n_passive,
        "probes": config.evidence.n_probes,
        "n_rep": config.battery().n_rep,
        "floor": noise_floor(config.battery()),
        "trap_worlds": trap_worlds,
        "trap_queries": trap_queries,
    }
