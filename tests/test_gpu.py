"""A GPU gives what the CPU gives."""

from functools import partial

import pandas as pd
import pytest
import torch

import evtype
from evtype.experiment.configure import configure
from evtype.experiment.trainer import new_trainer
from evtype.training.loop import fit
from evtype.training.machine import Team
from evtype.training.signals import Stopped
from tests.effects.test_partial_graph import SMALL
from tests.helpers import TINY
from tests.patching.stock import FAMILIES, save_family
from tests.patching.test_pairs import PAIRS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CPU, GPU = torch.device("cpu"), torch.device("cuda:0")
SETTINGS = TINY | {"training.steps": 12, "training.precision": "float32", "model.init": "usual"}


def losses(settings, device, compiled=False):
    config, found = configure(settings=SETTINGS | settings), []
    trainer = new_trainer(config, device, compiled)
    note = [lambda _, tick: found.extend(tick.losses)]
    fit(trainer.state, trainer.task, config.training, Team(device), trainer.dtype, note)
    return found


@pytest.mark.parametrize(
    ("settings", "compiled"),
    [
        ({}, False),
        ({}, True),
        ({"model.layers": 5, "samples.queries": 1}, True),
        ({"training.micro_batch": 2, "training.batch": 5, "training.optimizer": "adamw"}, False),
        ({"samples.context_loss": 0.5, "training.clip": 0.1}, False),
        ({"prompt.order": "published", "samples.causes": 2, "samples.every_outcome": True}, False),
    ],
)
def test_training_follows_the_same_losses(settings, compiled):
    expected = losses(settings, CPU)
    assert expected[-1] < expected[0] - 0.1
    assert losses(settings, GPU, compiled) == pytest.approx(expected, abs=2e-3)


def test_bfloat16_stays_close_to_float32():
    expected = losses({}, CPU)
    assert losses({"training.precision": "bfloat16"}, GPU) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("default", TINY),
        ("numeric", {"watch.worlds": 2}),
        ("partial_graph", SMALL),
        ("partial_graph_stacked", SMALL),
    ],
)
def test_each_kind_of_run_resumes_and_ends_where_the_cpu_does(preset, settings, tmp_path):
    def stop(task, done, total):
        if done == 20:
            raise Stopped("", 15)

    settings = settings | {"training.precision": "float32", "training.rate": 1e-3}
    train = partial(evtype.train, preset=preset, steps=25, settings=settings)
    with pytest.raises(Stopped):
        train(tmp_path / "gpu", device="cuda", save_every=0, progress=stop)
    ours, expected = (
        train(tmp_path / folder, device=device).metrics()["loss"].iloc[-1]
        for folder, device in [("gpu", "cuda"), ("cpu", "cpu")]
    )
    assert ours == pytest.approx(expected, rel=2e-3)


def assert_same_on_both(table_on):
    ours, expected = (table_on(device=name).select_dtypes("float") for name in ("cuda", "cpu"))
    assert len(expected.columns)
    pd.testing.assert_frame_equal(ours, expected, atol=5e-3, rtol=1e-2)


@pytest.mark.parametrize(
    "command",
    [
        evtype.erase,
        evtype.weigh,
        partial(evtype.patch, among="all"),
        partial(evtype.patch, among="all", hooks="z", heads="each", method="integrated"),
        partial(evtype.patch, among="all", hooks="z", heads="each", edit="mean"),
        lambda *run, **options: evtype.circuit(*run, among="all", **options).faithfulness,
        lambda *run, **options: evtype.subspace(*run, among="all", steps=3, **options).scores,
    ],
)
def test_a_shipped_run_gives_the_same_tables(command):
    assert_same_on_both(partial(command, "obs_probe", n_worlds=12))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_public_model_gives_the_same_patches(family, tmp_path):
    folder = save_family(tmp_path, family)
    scan = {"hooks": ["resid_pre", "z", "k"], "rows": ["who", "all"], "min_gap": 0}
    assert_same_on_both(partial(evtype.patch, folder, pairs=PAIRS, **scan))
