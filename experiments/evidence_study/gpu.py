"""The published 25.7M model on a GPU, in pieces that each stand alone.

    python -m experiments.gpu arm obs_probe      # then obs and probe
    python -m experiments.gpu arm obs_probe --recipe balanced
    python -m experiments.gpu arm obs_probe --recipe ours
    python -m experiments.gpu benchmark
    python -m experiments.gpu tests

Each leaves only small tables in --out. `--tiny --device cpu` proves `arm` or `benchmark` at a
small size.
"""

import subprocess
import sys
import time
from pathlib import Path
from typing import Literal

import pandas as pd
import torch
import typer

import evtype
from evtype import stats
from evtype.experiment.configure import configure
from evtype.patching import NoWorlds
from evtype.results import write_table
from evtype.training.machine import pick_device
from experiments import RESULTS, ROOT, RUNS
from experiments.lab import PANEL, by_condition, contrasts, labelled

OUT = RESULTS / "gpu"
H100_FLOPS = 989e12  # Dense bfloat16, SXM.
SIZES = [5, 6, 7, 8, 9, 10, 11, 12]
EARLY = {"value_sizes": [1.0, 2.2]}
PASSIVE = {"mix": {"without_probes": 1.0}, "samples": EARLY | {"causes": 5, "queries": 1}}
# The `mid` preset's way of training, without its fitted labels, at the paper's sizes.
OURS = {
    "worlds.variables": SIZES,
    "worlds.names": 16,
    "test_worlds.variables": SIZES,
    "model.layers": 8,
    "model.width": 512,
    "model.heads": 8,
    "model.mlp_width": 1408,
    "training.steps": 12000,
    "training.batch": 48,
    "training.rate": 0.003,
    "training.warmup": 200,
    "training.clip": 1.0,
    "curriculum": [
        {"share": 0.05, "worlds": {"variables": [3, 4, 5]}, **PASSIVE},
        {"share": 0.2, **PASSIVE},
        {"share": 0.416, "mix": {"without_probes": 0.1}, "samples": EARLY},
    ],
}
RECIPES = {
    "published": ("paper", {}),
    "balanced": ("paper", {"worlds.signs": "balanced"}),
    "ours": ("mid", OURS),
}
TINY = {"model.layers": 2, "model.width": 16, "model.mlp_width": 16, "model.heads": 2}
TINY |= {"training.steps": 4, "training.batch": 2, "watch.worlds": 2}
# The paper's test worlds have positive effects only, where a prior alone scores hits.
TEST_WORLDS = {
    "positive_trap": {"signs": "positive"},
    "trap": {"signs": "balanced"},
    "agreeing": {"kind": "agreeing", "signs": "balanced"},
    "unconfounded": {"kind": "unconfounded", "signs": "balanced"},
}
SCANS = {"layers": {}, "heads": {"hooks": "z", "heads": "each", "rows": "all"}}

app = typer.Typer(help=__doc__, add_completion=False)


@app.command()
def tests(out: Path = OUT):
    """The tests that skip without a GPU."""
    command = [sys.executable, "-m", "pytest", "-q", "tests/test_gpu.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print(result.stdout)
    write_table(pd.DataFrame({"result": result.stdout.splitlines()[-1:]}), out / "tests.csv")
    raise typer.Exit(result.returncode)


@app.command()
def benchmark(out: Path = OUT, device: str = "cuda", tiny: bool = False):
    """Tokens per second at the paper's shape, beside a stock Llama."""
    from experiments.benchmarks import training

    training.main("default" if tiny else "paper", device, out / "training_speed.csv")


def verdicts(run, options, least_squares):
    """The rates under each edit, and each edit's paired change. Only traps get every edit."""
    rates, changes = [], []
    for name, own in TEST_WORLDS.items():
        worlds = configure("paper").test_worlds.replace(**own)
        conditions = None if name.endswith("trap") else run.config.main_conditions
        scores = evtype.score(
            run, worlds=worlds, conditions=conditions, least_squares=least_squares, **options
        )
        found = evtype.estimates(scores)
        rates.append(labelled(found[found["measure"].isin(PANEL)], worlds=name))
        for arm, table in scores.groupby("arm", sort=False):
            tables = by_condition(table)
            pairs = [(edit, "as_trained") for edit in tables if edit != "as_trained"]
            changes += contrasts(tables, pairs, worlds=name, arm=arm)
    changes = pd.concat(changes).query("measure == 'ratio_true'")
    return {"verdicts": pd.concat(rates), "changes": changes}


def releases(run, options):
    """A scan is left out if no world is both reversed and moved by its donor."""
    tables = []
    for donor in ("zero", "mirror"):
        for scan, sites in SCANS.items():
            try:
                table = evtype.patch(run, donor=donor, **sites, **options)
            except NoWorlds as reason:
                print(f"{donor}: {reason}")
                break
            tables.append(labelled(evtype.summarise_release(table), scan=scan, donor=donor))
    return {"patching": pd.concat(tables)} if tables else {}


def follows_the_sign(run, options):
    """The share of hits on unconfounded validation worlds with effects of both signs."""
    worlds = run.config.test_worlds.replace(**TEST_WORLDS["unconfounded"])
    scores = evtype.score(run, worlds=worlds, domain="validation", **options)
    return stats.proportion(int((scores["verdict"] == "hit").sum()), len(scores))


@app.command()
def arm(
    evidence: str,
    recipe: Literal["published", "balanced", "ours"] = "published",
    seed: int = 0,
    out: Path = OUT,
    runs: Path = RUNS / "gpu",
    device: str = "cuda",
    tiny: bool = False,
):
    """Train one arm, then score it, edit its evidence, weigh and patch it. A rerun resumes."""
    name = f"{'tiny-' * tiny}{recipe}-{evidence}{f'-seed{seed}' * bool(seed)}"
    preset, settings = RECIPES[recipe]
    settings = settings | (TINY if tiny else {})
    started = time.perf_counter()
    run = evtype.train(
        runs / name, preset=preset, evidence=evidence, seed=seed, settings=settings, device=device
    )
    seconds = time.perf_counter() - started

    def save(tables):
        for title, table in tables.items():
            write_table(table, out / name / f"{title}.csv", digits=4)

    options = {"device": device, "n_worlds": 4 if tiny else 200}
    hits = follows_the_sign(run, options)
    metrics, on_gpu = run.metrics().astype({"step": int}), pick_device(device).type == "cuda"
    operations = 6 * run.config.n_parameters * run.config.tokens_per_step() * run.step
    about = {
        "hardware": torch.cuda.get_device_name() if on_gpu else "cpu",
        "torch": torch.__version__,
        "seconds": seconds,
        "share_of_h100_peak": operations / metrics["seconds"].iloc[-1] / H100_FLOPS,
        **hits.columns("unconfounded_hit"),
        "learned": hits.low > 0.6,
    }
    print(name, about)
    save({"training": metrics, "summary": pd.DataFrame([about])})
    # All recipes and seeds are scored on the same contexts, so least squares is needed only once.
    save(verdicts(run, options, least_squares=recipe == "published" and not seed))
    if run.config.is_mixed:
        traps = run.config.test_worlds.replace(signs="balanced")
        save({"weights": evtype.weigh(run, worlds=traps, **options)})
        save(releases(run, options))


if __name__ == "__main__":
    app()
