"""The published 25.7M model on a GPU, in pieces that each stand alone.

    python -m experiments.gpu tests
    python -m experiments.gpu benchmark
    python -m experiments.gpu arm obs_probe      # then obs and probe
    python -m experiments.gpu arm obs_probe --recipe ours   # if the published recipe does not learn

Each leaves only small tables in --out. `--tiny --device cpu` proves `benchmark` or `arm`
at a small size.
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
from evtype.patching import NoWorlds
from evtype.reporting.findings import ScoreLookup, record_type
from evtype.results import write_table
from evtype.training.machine import pick_device
from experiments import RESULTS, ROOT, RUNS

OUT = RESULTS / "gpu"
H100_FLOPS = 989e12  # Dense bfloat16, SXM.
OUR_RECIPE = {
    "worlds.intercept_sd": 0.5,
    "worlds.signs": "balanced",
    "prompt.order": "query_first",
    "samples.queries": 8,
    "samples.draws": 32,
    "model.init": "tuned",
    "model.number_line": True,
    "model.look_back": [1, 1, 2, 2, 3],
    "model.rotary_base": 500,
    "training.optimizer": "muon",
    "training.rate": 0.002,
    "training.embedding_rate_factor": 2,
    "training.steps": 12000,
}
TINY = {"model.layers": 2, "model.width": 16, "model.mlp_width": 16, "model.heads": 2}
TINY |= {"training.steps": 4, "training.batch": 2, "watch.worlds": 2}

app = typer.Typer(help=__doc__, add_completion=False)


@app.command()
def tests(out: Path = OUT):
    """The tests that skip without a GPU."""
    command = [sys.executable, "-m", "pytest", "-q", "tests/workflows/test_train.py", "-k", "gpu"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print(result.stdout)
    write_table(pd.DataFrame({"result": result.stdout.splitlines()[-1:]}), out / "tests.csv")
    raise typer.Exit(result.returncode)


@app.command()
def benchmark(out: Path = OUT, device: str = "cuda", tiny: bool = False):
    """Tokens per second at the paper's shape, beside a stock Llama."""
    from experiments.benchmarks import training

    training.main("default" if tiny else "paper", device, out / "training_speed.csv")


@app.command()
def arm(
    evidence: str,
    recipe: Literal["published", "ours"] = "published",
    out: Path = OUT,
    runs: Path = RUNS,
    device: str = "cuda",
    tiny: bool = False,
):
    """Train one arm, then score it, edit its evidence and patch it. A rerun resumes."""
    name = f"{'tiny' if tiny else 'paper'}-{recipe}-{evidence}"
    settings = (OUR_RECIPE if recipe == "ours" else {}) | (TINY if tiny else {})
    started = time.perf_counter()
    run = evtype.train(
        runs / name, preset="paper", evidence=evidence, settings=settings, device=device
    )
    seconds = time.perf_counter() - started
    metrics = pd.read_csv(run.path / "metrics.csv")
    write_table(metrics, out / f"{name}-training.csv", digits=4)

    options = {"device": device, "n_worlds": 4 if tiny else 200}
    scores = evtype.erase(run, least_squares=True, **options)
    write_table(evtype.summarise(scores), out / f"{name}-scores.csv", digits=4)
    # With positive effects only, a prior alone scores hits. To have learned is to follow the sign.
    balanced = evtype.score(
        run, worlds=run.config.test_worlds.replace(kind="unconfounded", signs="balanced"), **options
    )
    follows_sign = stats.proportion(int((balanced["verdict"] == "hit").sum()), len(balanced))
    config, on_gpu = run.config, pick_device(device).type == "cuda"
    flops = (
        6 * config.n_parameters * config.tokens_per_step() * run.step / metrics["seconds"].iloc[-1]
    )
    about = {
        "hardware": torch.cuda.get_device_name() if on_gpu else "cpu",
        "wall_seconds": seconds,
        "training_seconds": metrics["seconds"].iloc[-1],
        "batch_share": metrics["batch_share"].median(),
        "share_of_h100_peak": flops / H100_FLOPS,
        **follows_sign.columns("unconfounded_hit"),
        "learned": follows_sign.low > 0.5,
        "tags": record_type(ScoreLookup(scores)).claim if config.is_mixed else None,
    }
    try:
        if config.evidence.n_passive:
            patching = evtype.summarise_release(evtype.patch(run, **options))
            write_table(patching, out / f"{name}-patching.csv", digits=4)
    except NoWorlds as reason:
        about["patching"] = str(reason)
    write_table(pd.DataFrame([about]), out / f"{name}-summary.csv", digits=4)
    print(about)


if __name__ == "__main__":
    app()
