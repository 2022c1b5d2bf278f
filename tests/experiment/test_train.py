import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoTokenizer

import evtype
from evtype import EvtypeError
from evtype.experiment.configure import configure
from evtype.experiment.trainer import new_trainer
from evtype.models.batches import answer_loss
from evtype.settings import flatten
from evtype.training.loop import fit
from evtype.training.machine import Team, can_compile
from tests.helpers import ROOT, TINY, cli, flags, weights

CPU = torch.device("cpu")


def test_a_model_trained_now_is_reversed_and_erasure_releases_it(tmp_path):
    run = evtype.train(tmp_path, preset="quick", seed=3)
    table = evtype.erase(run, conditions=["as_trained", "erase_obs"], domain="validation")
    trained, erased = evtype.summarise(table).itertuples()
    assert trained.reversed >= 0.3 and trained.hit <= 0.4
    assert erased.hit >= 0.8


def verdict_shares(run, n_passive, n_probes, n_worlds=200):
    """Traps sampled and prompts written here from the docs, and read with transformers alone."""
    folder = evtype.pretrained(run) / "model"
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    numerals = tokenizer.convert_tokens_to_ids([f"{n:+d}" if n else "0" for n in range(-9, 10)])
    rng, grid, slopes = np.random.default_rng(0), np.linspace(-1, 1, 3), []

    def cell(name, value):
        count = int(np.clip(np.rint(2 * value), -9, 9))
        return f"{name} {count:+d}" if count else f"{name} 0"

    for _ in range(n_worlds):
        a, b, c, sign = (
            rng.uniform(1.2, 1.8),
            rng.uniform(1.8, 2.6),
            rng.uniform(0.5, 1),
            rng.choice([-1, 1]),
        )
        cause, outcome, *others = rng.permutation(list("abcde"))
        texts = []
        for _ in range(8):
            records = []
            for tag in ["<obs>"] * n_passive + ["<do>"] * n_probes:
                z = np.tanh(rng.normal())
                x = 0.9 * a * z + np.sqrt(0.19) * rng.normal()
                if tag == "<do>":
                    x = np.rint(2 * rng.choice([-1, 1]) * rng.uniform(0.5, 2)) / 2
                rest = {name: rng.normal() for name in others}
                rest[outcome] = sign * (c * np.tanh(x) - 0.9 * b * z) + 0.3 * rng.normal()
                records += [tag, cell(cause, x), *(cell(name, rest[name]) for name in sorted(rest))]
            texts += [" ".join([*records, "<ask>", cell(cause, x), outcome]) for x in grid]
        with torch.no_grad():
            logits = model(**tokenizer(texts, return_tensors="pt")).logits[:, -1, numerals]
        means = (logits.softmax(-1) @ (torch.arange(-9, 10) / 2)).reshape(8, -1).mean(0)
        slopes.append(sign * np.polyfit(grid, means.numpy(), 1)[0])
    return np.mean(np.array(slopes) > 0.05), np.mean(np.array(slopes) < -0.05)


def test_the_shipped_runs_show_the_switch_through_transformers_alone():
    assert verdict_shares("obs", 4, 0)[1] >= 0.7
    assert verdict_shares("probe", 0, 4)[0] >= 0.85
    hit, reverse = verdict_shares("obs_probe", 4, 2)
    assert reverse >= 0.3 and hit <= 0.4
    assert verdict_shares("obs_probe", 0, 2, n_worlds=1000)[0] >= 0.8


def test_the_shipped_runs_are_small_and_have_todays_defaults():
    for arm in ("obs", "obs_probe", "probe"):
        assert evtype.open_run(arm).config == configure(settings={"evidence.type": arm})
    assert sum(p.stat().st_size for p in evtype.pretrained("obs").parent.rglob("*")) < 8e6


# A value for each setting that must change the trained weights.
CHANGES = {
    "seed": 1,
    "worlds.kind": "agreeing",
    "worlds.variables": 3,
    "worlds.rho": 0.5,
    "worlds.signs": "positive",
    "worlds.confounder": "visible",
    "worlds.graphs": "erdos_renyi",
    "worlds.edge_probability": 0.1,
    "worlds.attachments": 1,
    "worlds.mechanisms": "sin",
    "worlds.edge_weight": [3, 4],
    "worlds.noise_sd": 1,
    "worlds.intercept_sd": 2,
    "worlds.confounder_on_cause": [5, 6],
    "worlds.confounder_on_outcome": [5, 6],
    "worlds.cause_on_outcome": [5, 6],
    "worlds.names": 16,
    "evidence.type": "int",
    "evidence.alpha": 0.5,
    "evidence.passive": 2,
    "evidence.probes": 3,
    "evidence.shuffle": True,
    "prompt.resolution": 0.25,
    "prompt.digits": 2,
    "prompt.order": "name",
    "samples.queries": 2,
    "samples.draws": 1,
    "mix.pair": 1,
    "mix.pair_queries": 1,
    "mix.passive": [1],
    "mix.probes": [3],
    "mix.vary_until": 0,
    "mix.shuffled": 1,
    "mix.foreign": 1,
    "mix.scrambled": 1,
    "mix.binary": 0,
    "mix.binary_worlds.variables": 2,
    "mix.binary_worlds.edge_probability": 0,
    "mix.binary_worlds.weight_sd": 0.1,
    "mix.binary_worlds.bias_sd": 3,
    "mix.binary_worlds.effect": 5,
    "mix.binary_foreign": 1,
    "mix.teacher": "obs",
    "mix.without_probes": 1,
    "samples.causes": 2,
    "samples.every_outcome": True,
    "samples.value_sizes": [1, 2],
    "samples.context_loss": 1,
    "model.layers": 1,
    "model.width": 8,
    "model.heads": 1,
    "model.mlp_width": 8,
    "model.rotary_base": 50,
    "model.init": "usual",
    "model.number_line": False,
    "model.look_back": [],
    "training.steps": 5,
    "training.batch": 3,
    "training.micro_batch": 3,
    "training.optimizer": "adamw",
    "training.rate": 0.1,
    "training.embedding_rate_factor": 0,
    "training.weight_decay": 1,
    "training.momentum": 0.1,
    "training.warmup": 3,
    "training.decay": 1,
    "training.clip": 1e-3,
    "training.precision": "bfloat16",
}
TESTED_ELSEWHERE = (
    "prompt.templates",
    "curriculum",
    "samples.labels",
    "test_worlds.",
    "watch.",
    "model.context",
    "model.kind",
    "training.compile",
    "worlds.kind.",
)
BASE = {
    **TINY,
    "training.steps": 4,
    "training.precision": "float32",
    "worlds.kind": "opposed",
    "worlds.graphs": ["erdos_renyi", "scale_free"],
}


def trained(settings):
    config = configure(settings=settings)
    trainer = new_trainer(config, CPU, compiled=False)
    fit(trainer.state, trainer.task, config.training, Team(CPU), trainer.dtype)
    return torch.cat([p.detach().flatten() for p in trainer.state.model.parameters()])


def test_every_setting_changes_something():
    names = flatten(configure().model_dump())
    assert {name for name in names if not name.startswith(TESTED_ELSEWHERE)} <= CHANGES.keys()
    mixed = {**BASE, "training.steps": 8, "mix.pair": 0.5, "mix.passive": [2], "mix.binary": 0.5}
    for base in (BASE, mixed):
        weights = trained(base)
        assert torch.equal(trained(base), weights)
        own = [name for name in CHANGES if name.startswith("mix.") == (base is mixed)]
        assert [n for n in own if torch.equal(trained({**base, n: CHANGES[n]}), weights)] == []


@pytest.mark.parametrize(
    "shape", [{"worlds.variables": 12}, {"model.layers": 5}], ids=["long", "deep"]
)
def test_compiled_gradients_equal_uncompiled_ones(shape):
    if not can_compile(CPU):
        pytest.skip("there is no C++ compiler")
    config = configure(settings={**BASE, **shape, "model.init": "usual"})
    gradients = []
    for compiled in (False, True):
        trainer = new_trainer(config, CPU, compiled)
        loss = trainer.task.loss(trainer.state.model, trainer.task.batch_at(0))
        gradients.append(torch.autograd.grad(loss, list(trainer.state.model.parameters())))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_without_a_compiler_auto_falls_back_and_true_is_refused(tmp_path):
    script = """
import torch
from evtype.experiment.configure import configure
paper = configure("paper", settings={"training.precision": "bfloat16"})
print(paper.should_compile(torch.device("cpu")))
configure(settings={"training.compile": True}).should_compile(torch.device("cpu"))
"""
    bare = {
        **os.environ,
        "PATH": str(tmp_path),
        "CXX": "none",
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path),
    }
    result = subprocess.run(
        [sys.executable, "-c", script], env=bare, capture_output=True, text=True
    )
    assert result.stdout == "False\n"
    assert "install a C++ compiler" in result.stderr
    assert (
        cli("train", "--out", tmp_path / "run", "--steps=2", *flags(TINY), env=bare).returncode == 0
    )


def test_the_estimate_of_a_batchs_rows_is_exact():
    config = configure(settings={**BASE, "worlds.variables": 3, "prompt.digits": 2})
    trainer = new_trainer(config, CPU, compiled=False)
    batch = trainer.task.batch_at(0)
    assert batch.tokens.shape[1] == config.length(4, 2, 3)
    assert answer_loss(trainer.state.model, batch).item() == pytest.approx(np.log(41))


def test_metrics_snapshots_tensorboard_and_the_report(tmp_path):
    watch = {"watch.every": 4, "watch.snapshots": [6], "watch.worlds": 3}
    run = evtype.train(tmp_path, steps=10, settings={**TINY, **watch}, tensorboard=True)
    metrics = pd.read_csv(tmp_path / "metrics.csv")
    assert metrics["step"].tolist() == [4, 8, 10]
    validation = evtype.score(run, domain="validation", n_worlds=3)
    assert metrics["delta"].iloc[-1] == pytest.approx(validation["delta"].mean(), rel=1e-4)
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx(metrics["loss"].tolist(), rel=1e-4)

    snapshot = tmp_path / "snapshots/step-6"
    assert evtype.open_run(snapshot).step == 6
    assert weights(snapshot) != weights(run)
    assert len(evtype.score(snapshot, n_worlds=2)) == 2
    assert "Finished at step 10" in evtype.report(run).read_text("utf-8")
    assert evtype.report(snapshot).parent == snapshot


def test_a_declared_model_can_be_trained_on_and_scored(tmp_path):
    run = evtype.train(
        tmp_path, steps=3, settings={**TINY, "worlds": ROOT / "worlds/treatment.toml"}
    )
    assert evtype.score(run, n_worlds=2)["slope_true"].tolist() == pytest.approx(
        [0.635] * 2, abs=1e-3
    )


def test_a_dry_run_counts_parameters_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forecast = evtype.dry_run(settings=TINY, steps=50)
    model = new_trainer(forecast.config, CPU, compiled=False).state.model
    assert forecast.n_parameters == sum(p.numel() for p in model.parameters())
    assert forecast.seconds == 50 * forecast.seconds_per_step > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model/model.safetensors", "model/config.json", "run.json"])
@pytest.mark.parametrize("harm", ["cut", "deleted"])
def test_a_damaged_run_is_refused(tiny_run, tmp_path, name, harm):
    copy = shutil.copytree(tiny_run, tmp_path / "copy")
    os.truncate(copy / name, 100) if harm == "cut" else (copy / name).unlink()
    with pytest.raises(EvtypeError, match=r"damaged|is not a run"):
        evtype.score(copy)
