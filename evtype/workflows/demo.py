"""Train the three arms, show the switch, locate it, and write the report."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evtype.errors import EvtypeError, explained
from evtype.files import PARTIAL, write_text
from evtype.patching import NoWorlds
from evtype.patching.bench import FIRST_COLUMNS
from evtype.progress import Progress, silent
from evtype.reporting import demo_page
from evtype.reporting.findings import MIXED
from evtype.runs.folder import Manifest, checksum, claim, write_manifest
from evtype.runs.shipped import ARMS
from evtype.scoring import noise_floor, read_scores
from evtype.settings import Settings
from evtype.tables import write_table
from evtype.workflows.config import RunConfig
from evtype.workflows.configure import configure_gpt, with_flags
from evtype.workflows.idle import refuse_idle
from evtype.workflows.jobs import Job, run_jobs, worker_devices
from evtype.workflows.networks import network_of
from evtype.workflows.patch import patch
from evtype.workflows.report import DEMO_MANIFEST, report
from evtype.workflows.run import Run, open_reading_run
from evtype.workflows.score import erase, score
from evtype.workflows.show import show
from evtype.workflows.teacher import require_fit_teacher
from evtype.workflows.train import is_finished

WORLDS_COUNTED = 2000


class _Demo(Settings):
    obs_probe: RunConfig
    obs: RunConfig
    probe: RunConfig


@explained()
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
    if not (out / DEMO_MANIFEST).exists():
        refuse_idle(dict(arms).values(), None, config)
        require_fit_teacher(arms.obs_probe)
    _check(arms.obs_probe)
    # The longest job comes first, so that the other two share the second core.
    jobs = [
        Job(folder=out / "runs" / arm, config=each, save_every=save_every) for arm, each in arms
    ]
    devices = worker_devices(device, len(jobs))
    with claim(out, arms, DEMO_MANIFEST) as manifest:
        _require_own_tables(out, manifest)
        todo = [job for job in jobs if not is_finished(job.folder, job.config)]
        for error in filter(None, run_jobs(todo, devices, progress)):
            raise EvtypeError(error)
        runs = {arm: open_reading_run(out / "runs" / arm) for arm in ARMS}
        if todo or not all((out / name).is_file() for name in demo_page.FILES):
            with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=out) as scratch:
                _measure(Path(scratch), runs, device, progress)
                _take_tables(Path(scratch), out, arms)
            return report(out)
        if manifest.seal is None:
            _require_scores_of(runs, out / demo_page.SCORES, device)
        return out / demo_page.PAGE if (out / demo_page.PAGE).is_file() else report(out)


def _foreign(path: Path) -> EvtypeError:
    return EvtypeError(
        f"{path} is not the file that this demo wrote. Move it away, and the same command will "
        "make the demo's own."
    )


def _require_own_tables(out: Path, manifest: Manifest) -> None:
    """Another table is neither shown as this demo's nor overwritten."""
    for path in (out / name for name in demo_page.FILES if manifest.seal and (out / name).exists()):
        if not path.is_file() or checksum(path) != manifest.checksums.get(path.name):
            raise _foreign(path)


def _require_scores_of(runs: Mapping[str, Run], path: Path, device: str) -> None:
    """evtype 0.1.0 kept no checksums of a demo's tables, so some of the scores are made again."""
    stored = read_scores(path).query("condition == 'as_trained'")
    for arm, run in runs.items():
        slopes, again = stored["slope"][stored["arm"] == arm], score(run, device=device)["slope"]
        if len(slopes) != len(again) or not np.allclose(slopes, again, atol=1e-3, equal_nan=True):
            raise _foreign(path)


def _take_tables(scratch: Path, out: Path, arms: _Demo) -> None:
    """In this order, a kill never leaves a table whose checksum is not in the manifest."""
    for name in demo_page.FILES:
        (out / name).unlink(missing_ok=True)
    checksums = {name: checksum(scratch / name) for name in demo_page.FILES}
    write_manifest(out / DEMO_MANIFEST, arms, checksums=checksums)
    for name in demo_page.FILES:
        (scratch / name).replace(out / name)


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
