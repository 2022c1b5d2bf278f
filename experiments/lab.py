"""What the study's scripts share: runs trained once, common test worlds, and saved tables."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
import typer

import evtype
from evtype import stats
from evtype.cli.console import progress_bars
from evtype.experiment.jobs import Job, run_jobs, worker_devices
from evtype.experiment.run import finish_run
from evtype.experiment.training import is_finished
from evtype.progress import Progress, silent
from evtype.results import write_table
from evtype.runs.folder import METRICS
from evtype.runs.shipped import SHIPPED_FOLDER
from evtype.scoring import LEAST_SQUARES
from evtype.scoring.inference import estimate_rows
from experiments import RESULTS, RUNS
from experiments.study_runs import SEEDS, configs, seeded

KINDS = ("trap", "agreeing", "unconfounded", "no_effect")
PANEL = ["hit", "flat", "reversed", "false_effect", "ratio_true", "delta"]


@dataclass(frozen=True)
class Lab:
    scale: str
    runs: Path
    results: Path
    cladder_file: Path | None = None
    progress: Progress = silent
    # Gives the runs by name, from the scale and their folder.
    cells: Callable = lambda scale, runs: configs(scale)
    data: Path | None = None

    @cached_property
    def configs(self):
        return self.cells(self.scale, self.runs)

    @property
    def n_worlds(self):
        return 6 if self.scale == "tiny" else 200

    @property
    def seeds(self):
        return [seed for seed in SEEDS if seeded("obs_probe", seed) in self.configs]

    def folder(self, name):
        """Names with the same settings share the run of the first."""
        return self.runs / next(
            n for n, config in self.configs.items() if config == self.configs[name]
        )

    def train(self, names, twins=True):
        """Train whichever of these runs, and of their numeric twins, are not finished."""
        wanted = [
            each
            for name in names
            for each in (name, f"numeric-{name}" * twins)
            if each in self.configs
        ]
        jobs = {self.folder(n): Job(folder=self.folder(n), config=self.configs[n]) for n in wanted}
        todo = [job for job in jobs.values() if not is_finished(job.folder, job.config)]
        # Longest first, so that no core is left idle at the end.
        todo.sort(key=lambda job: -_work(job.config))
        if self.scale == "tiny":
            for job in todo:
                job()
            return
        for error in filter(
            None, run_jobs(todo, worker_devices("auto", len(self.configs)), self.progress)
        ):
            raise evtype.EvtypeError(error)

    def run(self, name):
        return evtype.open_run(self.folder(name))

    def battery(self, name, worlds=None, **settings):
        """The run's own evidence on the test worlds that all arms share, with these changes."""
        family = self.configs["probe"].test_worlds.replace(**worlds or {})
        return self.configs[name].battery(family, n_worlds=self.n_worlds, **settings)

    def score(self, name, conditions=("as_trained",), worlds=None, **settings):
        battery = self.battery(name, worlds, **settings)
        return evtype.score_readers({"model": self.run(name).reader()}, battery, conditions)

    def panel(self, name, **worlds):
        """A run beside the reference readers, on each kind of world."""
        readers = {
            "model": self.run(name).reader(),
            **LEAST_SQUARES,
            "always_positive": always_positive,
        }
        if f"numeric-{name}" in self.configs:
            readers["numeric"] = self.run(f"numeric-{name}").reader()
        parts = []
        for kind in KINDS:
            battery = self.battery(name, {"kind": kind, **worlds})
            scores = evtype.score_readers(readers, battery)
            table = evtype.estimates(scores).query("measure in @PANEL")
            if kind == "trap":
                table = pd.concat([table, over_floor(scores[scores["arm"] == "model"], battery)])
            parts.append(labelled(table, run=name, worlds=kind))
        return pd.concat(parts)

    def save(self, name, tables, digits=4):
        table = pd.concat(tables) if isinstance(tables, list) else tables
        write_table(table, self.results / f"{name}.csv", digits=digits)


def always_positive(evidence, queries):
    """Ignores the evidence: what a prior for positive effects would score."""
    return 0.5 * queries.value


def _work(config):
    return config.training.steps * config.tokens_per_step() * config.n_parameters


def ship(folder, name):
    """Put a run into the package. Its snapshots stay behind, and are struck from its settings."""
    run, target = evtype.open_run(folder), SHIPPED_FOLDER / name
    shutil.rmtree(target, ignore_errors=True)
    config = run.config.replace(watch=run.config.watch.replace(snapshots=()))
    finish_run(target, run.model("cpu"), config, run.step)
    shutil.copy(run.path / METRICS, target)


def labelled(table, **labels):
    return table.assign(**labels)[[*labels, *table.columns.drop(list(labels), errors="ignore")]]


def over_floor(scores, battery):
    """The share reversed, less the simulated noise floor, with the one-sided binomial test."""
    floor = evtype.noise_floor(battery, 5 * battery.n_worlds)
    count, total = int((scores["verdict"] == "reversed").sum()), len(scores)
    excess = stats.Estimate(*(part - floor for part in stats.proportion(count, total)))
    rows = estimate_rows(
        {"reversed_over_floor": (excess, stats.above_floor(count, total, floor))}, total
    )
    return labelled(rows, arm="model", condition="as_trained")


def contrasts(scores, pairs, **labels):
    """Paired comparisons among `scores`, a mapping from names to score tables."""
    return [
        labelled(
            evtype.compare(scores[first], scores[second]), **labels, first=first, second=second
        )
        for first, second in pairs
    ]


def by_condition(scores):
    return dict(list(scores.groupby("condition", sort=False)))


def main(experiment, topic=None, cells=Lab.cells):
    """Run `experiment(lab)` from the command line. A topic has runs and tables of its own."""

    def command(
        scale: Literal["laptop", "paper"] = "laptop",
        cladder_file: Annotated[Path | None, typer.Option(show_default="download it once")] = None,
        data: Annotated[Path | None, typer.Option(help="The folder of public data.")] = None,
    ):
        if topic and scale != "laptop":
            raise SystemExit("Error: This experiment has only the laptop scale.")
        try:
            with progress_bars() as progress:
                runs, results = RUNS / (topic or "") / scale, RESULTS / (topic or scale)
                experiment(Lab(scale, runs, results, cladder_file, progress, cells, data))
        except evtype.EvtypeError as error:
            raise SystemExit(f"Error: {error}") from None

    typer.run(command)
