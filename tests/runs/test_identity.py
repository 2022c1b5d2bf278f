"""A run's settings, checkpoint and teacher are its own, or it is refused."""

import json
import shutil
import subprocess

import pytest

import evtype
from evtype import EvtypeError
from evtype.runs.checkpoint import CHECKPOINT
from evtype.runs.shipped import SHIPPED
from evtype.settings import flatten, nest
from tests.helpers import ROOT, TINY, weights

SETTINGS = {**TINY, "training.steps": 6}


def stopped(folder, **changes):
    def stop(task, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evtype.train(folder, settings=SETTINGS | changes, save_every=0, progress=stop)
    return folder


@pytest.mark.parametrize("name", SHIPPED)
def test_any_edit_of_a_shipped_manifest_is_refused(tmp_path, name):
    run = shutil.copytree(evtype.pretrained(name), tmp_path / "run")
    stored = flatten(json.loads((run / "run.json").read_text()))
    checksums = {k.removeprefix("checksums."): stored.pop(k) for k in [*stored] if "checksums" in k}
    for key in (key for key in stored if key.startswith(("settings.", "step"))):
        changed = nest({**stored, key: 7 if stored[key] != 7 else 8, "checksums": checksums})
        (run / "run.json").write_text(json.dumps(changed))
        with pytest.raises(EvtypeError, match="was edited"):
            evtype.open_run(run)
    with pytest.raises(EvtypeError, match="was edited"):
        evtype.report(run)


def test_a_manifest_that_was_only_reformatted_opens(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    text = json.dumps(json.loads((run / "run.json").read_text()), sort_keys=True)
    (run / "run.json").write_text(text.replace(": 1.0,", ": 1,"), encoding="utf-8-sig")
    assert evtype.open_run(run).config == tiny_run.config


@pytest.mark.parametrize("change", [{"seed": 5}, {"training.rate": 0.02}, {"mix.teacher": "obs"}])
def test_another_runs_checkpoint_is_refused_and_kept(tmp_path, change):
    ours, other = stopped(tmp_path / "ours"), stopped(tmp_path / "other", **change)
    shutil.copy(other / CHECKPOINT, ours)
    with pytest.raises(EvtypeError, match="belongs to another run"):
        evtype.train(ours, settings=SETTINGS)
    assert (ours / CHECKPOINT).read_bytes() == (other / CHECKPOINT).read_bytes()


def test_a_run_keeps_its_teacher(tmp_path):
    teacher = tmp_path / "teacher"
    taught = {"mix.teacher": str(teacher)}

    def train_with(name, folder="run"):
        shutil.rmtree(teacher, ignore_errors=True)
        if name:
            shutil.copytree(evtype.pretrained(name), teacher)
        return evtype.train(tmp_path / folder, settings=SETTINGS | taught)

    unbroken = train_with("obs_probe", "unbroken")
    stopped(tmp_path / "run", **taught)
    for _ in ("stopped", "finished"):
        with pytest.raises(EvtypeError, match="another teacher"):
            train_with("cured")
        assert weights(train_with("obs_probe")) == weights(unbroken)
    assert train_with(None).step == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"worlds.variables": 6}, "at most 5 variables"),
        ({"worlds.names": 8}, "knows 5 variable names"),
        ({"evidence.alpha": 0.5}, "never asked a passive query"),
        ({"evidence.passive": 80, "model.context": 2000}, "context holds 640"),
        ({"prompt.resolution": 0.25}, "rounds to 0.5"),
        ({"prompt.digits": 2, "worlds.intercept_sd": 10}, "reach only ±4.5"),
        ({"mix.teacher": "partial_graph"}, "reads no records"),
    ],
)
def test_an_unfit_teacher_is_refused_before_any_work(tmp_path, change, message):
    settings = {**SETTINGS, "mix.teacher": "obs_probe", **change}
    with pytest.raises(EvtypeError, match=message):
        evtype.train(tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_an_early_snapshot_has_a_report_and_is_not_the_finished_run(tmp_path):
    settings = {**SETTINGS, "watch.snapshots": [2, 5], "watch.every": 4}
    evtype.train(tmp_path, settings=settings)
    early, later = (tmp_path / f"snapshots/step-{step}" for step in (2, 5))
    assert evtype.open_run(early).metrics().empty
    page = evtype.report(early).read_text("utf-8")
    assert "A snapshot at step 2 of 6" in page and "before the first measurement" in page
    page = evtype.report(later).read_text("utf-8")
    assert "A snapshot at step 5 of 6" in page and "At step 4 of 6" in page
    with pytest.raises(EvtypeError, match="holds a snapshot"):
        evtype.train(early, settings=settings)


@pytest.mark.skipif(not shutil.which("git"), reason="there is no git")
def test_runs_survive_a_clone_that_converts_line_endings(tiny_run, tmp_path):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    shutil.copytree(evtype.pretrained("obs"), origin / "evtype/shipped/obs")
    shutil.copytree(tiny_run, origin / "mine")
    shutil.copy(ROOT / ".gitattributes", origin)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "core.autocrlf=true"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Add"], ["clone", ".", clone]):
        subprocess.run([*git, *words], cwd=origin, check=True, capture_output=True)
    for name, original in [("evtype/shipped/obs", "obs"), ("mine", tiny_run)]:
        assert (b"\r\n" in (clone / name / "model/config.json").read_bytes()) == (name == "mine")
        assert evtype.open_run(clone / name).config == evtype.open_run(original).config
