"""Train the three arms, show the switch, locate it, and write the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.commands.erase import erase
from evtype.commands.patch import patch
from evtype.commands.report import report
from evtype.commands.score import score
from evtype.commands.show import show
from evtype.commands.weigh import weigh
from evtype.errors import EvtypeError, explained
from evtype.experiment import demo_folder
from evtype.experiment.configure import configure_gpt, refuse_idle, with_flags
from evtype.experiment.jobs import Job, run_jobs, worker_devices
from evtype.experiment.run import open_lab_run
from evtype.experiment.teacher import require_fit_teacher
from evtype.experiment.training import is_finished
from evtype.patching import NoWorlds
from evtype.patching.bench import FIRST_COLUMNS
from evtype.progress import Progress, silent
from evtype.reporting import demo_page
from evtype.reporting.findings import MIXED
from evtype.runs.folder import DEMO_FILES, DEMO_MANIFEST, claim
from evtype.runs.shipped import ARMS


@explained()
def demo(
    out: str | Path,
    *,
    seed: int | None = None,
    steps: int | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    save_every: float | None = None,
    progress: Progress = silent,
) -> Path:
    """Train three small GPTs, compare them on traps, patch one, and write a report.

    The three read passive records, experiments, or both. The same call resumes a stopped demo.

    Args:
        out: The folder to fill with the runs, their tables and `report.html`.
        seed: The training seed. By default 0.
        steps: The training steps of each run. By default the preset's.
        preset: A named set of settings, such as `paper_small` for the paper's record format. By
            default `quick`, or with `steps`, `config` or `settings` the longer `default`.
        config: A TOML file of settings, or a run's `run.json`. It overrides the preset, but the
            demo sets `evidence.type` for each of its runs.
        settings: Single settings by their dotted names, as in `{"model.width": 96}`. They override
            `config`. docs/training.md lists them all.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        save_every: The seconds between checkpoints. By default 30, or more for a large model.
        progress: A function that is told a task's name, the work done and the work in all.

    Returns:
        The path of the report.

    Example:
        evtype.demo("demo", seed=1)
    """
    out = Path(out)
    if "evidence.type" in (settings or {}):
        raise EvtypeError("The demo trains three evidence types; use `train` to choose one.")
    flags = {arm: with_flags(settings, evidence=arm, seed=seed, steps=steps) for arm in ARMS}

    def arms_of(name: str | None) -> demo_folder.DemoArms:
        return demo_folder.DemoArms(
            **{arm: configure_gpt(name, config, flags[arm]) for arm in ARMS}
        )

    arms = arms_of(preset)
    # The short runs were chosen for the default worlds and model, and may be too short for others.
    # A demo that was begun at full length goes on at that length.
    if not (preset or steps or config or settings or demo_folder.holds(out, arms)):
        arms = arms_of("quick")
    if not (out / DEMO_MANIFEST).exists():
        refuse_idle(dict(arms).values(), preset, config)
        require_fit_teacher(arms.obs_probe)
    arms.obs_probe.try_drawing()
    if not any(batch.slope_true.any() for batch in arms.obs_probe.battery(n_rep=1).batches()):
        raise EvtypeError("No test world has an effect whose sign to score; choose other worlds.")
    # The longest job comes first, so that the other two share the second core.
    jobs = [
        _Arm(folder=out / "runs" / arm, config=each, save_every=save_every) for arm, each in arms
    ]
    devices = worker_devices(device, len(jobs))
    with claim(out, arms, DEMO_MANIFEST) as manifest:
        demo_folder.require_own_tables(out, manifest)
        unfinished = [job for job in jobs if not is_finished(job.folder, job.config)]
        if not unfinished and manifest.seal is None and (out / demo_page.SCORES).is_file():
            runs = {arm: open_lab_run(out / "runs" / arm) for arm in ARMS}
            demo_folder.require_scores_of(runs, out / demo_page.SCORES, device)
        if not unfinished and all((out / name).is_file() for name in DEMO_FILES):
            return out / demo_page.PAGE if (out / demo_page.PAGE).is_file() else report(out)
        found = dict(zip(dict(arms), run_jobs(jobs, devices, progress), strict=True))
        for error in (each for each in found.values() if isinstance(each, str)):
            raise EvtypeError(error)
        scores, about = (
            pd.concat([found[arm][name] for arm in ARMS]) for name in ("scores", "about")
        )
        mixed, world = found[MIXED], show(open_lab_run(out / "runs" / MIXED)).model_dump_json()
        tables = [scores, mixed["releases"], about, mixed["weights"], mixed["mirrored"]]
        demo_folder.take_tables(out, arms, tables, world)
        return report(out)


class _Arm(Job):
    """Train one run and measure it, in its worker, so that no core waits for the last run."""

    def __call__(self, progress: Progress = silent) -> dict[str, pd.DataFrame]:
        super().__call__(progress)
        run = open_lab_run(self.folder)
        options: dict[str, Any] = {
            "device": self.device,
            "progress": lambda task, *counts: progress(f"{task} {run.arm}", *counts),
        }

        def releases(**site: Any) -> pd.DataFrame:
            try:
                return patch(run, **site, **options)
            except NoWorlds:
                return pd.DataFrame(columns=FIRST_COLUMNS)

        about = pd.DataFrame([demo_folder.about_run(run)])
        if run.arm != MIXED:
            return {"about": about, "scores": score(run, **options)}
        return {
            "about": about,
            "scores": erase(run, least_squares=True, **options),
            "releases": releases(),
            "weights": weigh(run, worlds=run.config.test_worlds, n_rep=4, **options),
            "mirrored": releases(hooks=["k+v", "read"], rows="obs", donor="mirror"),
        }
