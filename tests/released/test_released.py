"""What evtype 0.1.0 saved still opens and resumes. make.py says how these folders were made."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load

import evtype
from evtype import EvtypeError
from evtype.runs.checkpoint import CHECKPOINT, load_checkpoint, save_checkpoint
from tests.helpers import weights
from tests.released.make import FINISHED, SETTINGS, answers, stop

HERE = Path(__file__).parent


@pytest.fixture
def copied(tmp_path):
    return lambda name: shutil.copytree(HERE / name, tmp_path / name)


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_finished_run_gives_the_same_answers(kind, copied):
    run = copied(FINISHED[kind])
    expected = json.loads((HERE / "answers.json").read_text())[kind]
    assert answers(run, kind) == pytest.approx(expected, abs=1e-4)
    assert evtype.train(run, settings=SETTINGS[kind]).metrics()["step"].tolist() == [4, 8, 12]


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_stopped_run_ends_with_the_same_weights(kind, copied):
    steps = []
    run = evtype.train(
        copied(f"{kind}-stopped"),
        settings=SETTINGS[kind],
        device="cpu",
        progress=lambda task, done, total: steps.append(done),
    )
    assert steps[0] == 6
    finished = HERE / FINISHED[kind]
    torch.testing.assert_close(load(weights(run)), load(weights(finished)), atol=2e-3, rtol=0)
    losses = evtype.open_run(finished).metrics()["loss"].tolist()
    assert run.metrics()["loss"].tolist() == pytest.approx(losses, rel=1e-3)


def test_a_snapshot_from_before_any_measurement_has_a_report(copied):
    assert "A snapshot at step 2" in evtype.report(copied("gpt/snapshots/step-2")).read_text(
        "utf-8"
    )


def test_a_sweep_goes_on_without_training_again(copied):
    out = copied("sweep")
    cell = [path for path in (out / "runs").rglob("*") if path.is_file()]
    before = [path.stat().st_mtime_ns for path in cell]
    evtype.sweep(out, {"seed": [0]}, settings=SETTINGS["numeric"], device="cpu")
    assert [path.stat().st_mtime_ns for path in cell] == before
    tables = (pd.read_csv(folder / "sweep.csv") for folder in (out, HERE / "sweep"))
    pd.testing.assert_frame_equal(*tables, check_dtype=False, atol=0.006)


@pytest.mark.parametrize(
    ("kind", "section", "name", "value"),
    [
        ("gpt", "model", "layers", 1),
        ("gpt", "model", "width", 8),
        ("gpt", "model", "heads", 2),
        ("gpt", "model", "rotary_base", 50),
        ("gpt", "training", "steps", 20),
        ("gpt", "evidence", "type", "obs"),
        ("numeric", "model", "layers", 2),
        ("partial_graph", "model", "width", 8),
        ("partial_graph", "model", "conditioning", "none"),
    ],
)
def test_an_edit_that_the_other_files_show_is_refused(copied, kind, section, name, value):
    run = copied(FINISHED[kind])
    manifest = json.loads((run / "run.json").read_text())
    manifest["settings"][section][name] = value
    (run / "run.json").write_text(json.dumps(manifest))
    for use in (evtype.open_run, evtype.report, lambda run: answers(run, kind)):
        with pytest.raises(EvtypeError, match="was edited"):
            use(run)


@pytest.mark.parametrize(
    ("kind", "change", "has_metrics"),
    [
        ("gpt", {"seed": 5}, False),
        ("numeric", {"seed": 5}, False),
        ("gpt", {"watch.every": 5}, False),
        ("gpt", {"training.rate": 0.05}, True),
        ("partial_graph", {"seed": 5}, True),
    ],
)
def test_a_foreign_checkpoint_that_names_no_run_is_found_out(
    copied, tmp_path, kind, change, has_metrics
):
    ours = copied(f"{kind}-stopped")
    if not has_metrics:
        (ours / "metrics.csv").unlink()
    with pytest.raises(KeyboardInterrupt):
        evtype.train(tmp_path / "other", settings=SETTINGS[kind] | change, progress=stop)
    tensors, notes = load_checkpoint(tmp_path / "other" / CHECKPOINT)
    del notes["run"]
    save_checkpoint(ours / CHECKPOINT, tensors, notes)
    with pytest.raises(EvtypeError, match="belongs to another run"):
        evtype.train(ours, settings=SETTINGS[kind])


def test_a_run_goes_on_from_its_stored_settings_whatever_the_presets_are_now(tmp_path):
    stopped = shutil.copytree(Path(__file__).parent / "gpt-stopped", tmp_path / "run")
    with pytest.raises(EvtypeError, match="--config"):
        evtype.train(stopped, preset="mid")
    assert evtype.train(stopped, config=stopped / "run.json").step == 12
