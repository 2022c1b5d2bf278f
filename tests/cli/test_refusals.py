"""What would do nothing, merge two results or lose a file is refused, with the mend."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import evtype
from evtype import EvtypeError
from evtype.cli import app
from evtype.experiment.configure import configure, refuse_idle
from tests.helpers import TINY


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("patch obs_probe --dose 1", "--edit steer"),
        ("patch obs_probe --source probe", "--edit knockout"),
        ("patch obs_probe --donor as_trained --among all", "are both as_trained"),
        ("patch probe --donor mirror --among all", "mirror would change nothing"),
        ("score probe --condition mirror", "mirror would change nothing"),
        ("score probe obs --condition as_trained,probes_first", "probes_first would change"),
        ("score probe obs --condition erase_obs --n-worlds 1", "erase_obs would change nothing"),
        ("score obs obs", "Two of the runs are called obs"),
        ("score obs probe --least-squares", "with a single run"),
        ("score paper_cured", "or a shipped run: obs"),
        ("score obs --condition double_probes", "0 probes"),
        ("erase obs --condition probes_first", "would change nothing"),
        ("show probe --condition erase_obs", "0 passive records"),
        ("train --out r --seed 1 --set seed=2", "seed is given twice"),
        ("train --out r --steps 5 --set training={steps=6}", "training.steps is given twice"),
        ("train --out r --set model.width=8 --set model={layers=1}", "set twice"),
        ("train --out r --snapshot 1 --set watch.snapshots=2,3", "give it once"),
        ("train --out r --set mix.binary_foreign=0.5", "without mix.binary above 0"),
        ("train --out r --set mix.binary_worlds.effect=1", "without mix.binary above 0"),
        ("train --dry-run --evidence probe --set mix.foreign=0.5", "without passive records"),
        ("train --out r --set training.optimizer=adamw --set training.momentum=0.5", "muon"),
        ("train --out r --preset numeric --set prompt.order=name", "without a GPT"),
        ("sweep --out r --grid mix.pair_queries=0.1,0.9", "without mix.pair"),
        ("demo --out r --set worlds.attachments=3", "scale_free"),
        ("patch obs_probe --out heads.png", "ends in .csv"),
        ("score obs --out scores.xlsx", "ends in .csv"),
        ("report obs --out page.pdf", "ends in .html"),
        ("show --out world.csv", "ends in .png"),
        (f"score obs --out {'x' * 300}.csv", "File name too long"),
        (f"score {'x' * 300}", "File name too long"),
        (f"effect {'x' * 300} --treatment t --outcome y --covariates all", "File name too long"),
        (f"train --out {'x' * 300}", "File name too long"),
        (f"show --worlds {'x' * 300}", "File name too long"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EvtypeError, match=message):
        CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert not list(tmp_path.iterdir())


def test_a_setting_may_be_idle_in_some_runs_of_a_sweep_or_come_with_a_preset():
    grid = [configure(settings={"mix.binary": b, "mix.binary_foreign": 0.5}) for b in (0, 0.1)]
    refuse_idle(grid, None, None)
    refuse_idle([configure("cured", settings={"mix.binary": 0})], "cured", None)
    with pytest.raises(EvtypeError, match="would do nothing"):
        refuse_idle(grid[:1], None, None)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", ",mine\n"),
        lambda text: text.replace("\n", ",mine\n").replace(",mine", "", 1),
        lambda text: text + "checked on Monday\n",
        lambda text: "My scores\n" + text,
    ],
    ids=["column", "unnamed column", "note", "title"],
)
def test_a_result_that_was_added_to_is_kept(change, tmp_path):
    evtype.score("obs", path := tmp_path / "s.csv", n_worlds=2)
    path.write_text(mine := change(path.read_text()))
    with pytest.raises(EvtypeError, match="choose another name"):
        evtype.score("obs", path, n_worlds=2)
    assert path.read_text() == mine


def test_a_link_stays_and_its_target_keeps_its_permissions(tmp_path):
    (real := tmp_path / "real.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(real)
    evtype.score("obs", link, n_worlds=2)
    assert link.is_symlink() and len(pd.read_csv(real)) == 2
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.geteuid() == 0, reason="permissions do not bind root")
def test_a_read_only_result_is_kept(tmp_path):
    (path := tmp_path / "s.csv").touch(0o400)
    with pytest.raises(EvtypeError, match="read-only"):
        evtype.score("obs", path, n_worlds=2)


def test_tables_name_their_runs_and_two_models_never_merge(tmp_path):
    run = evtype.train(tmp_path / "mine", steps=2, settings=TINY | {"watch.snapshots": [1]})
    runs = ["obs_probe", "cured", run, run.path / "snapshots/step-1"]
    scores = pd.concat(evtype.score(each, n_worlds=5) for each in runs)
    assert list(evtype.summarise(scores)["arm"]) == ["obs_probe", "cured", "mine", "mine/step-1"]
    options = {"hooks": "z", "layers": 2, "rows": "all", "among": "all", "n_worlds": 30}
    patched = pd.concat(evtype.patch(each, **options) for each in runs[:2])
    assert list(evtype.summarise_release(patched)["arm"]) == runs[:2]
    for summary in (evtype.summarise, evtype.estimates, evtype.audit):
        with pytest.raises(EvtypeError, match="would be merged"):
            summary(scores.assign(arm="one"))
    with pytest.raises(EvtypeError, match="would be merged"):
        evtype.summarise_release(patched.assign(arm="one", worlds_set_aside=0))


def test_an_audit_keeps_its_readers_apart():
    ate = np.linspace(-1, 1, 9)
    table = pd.concat(
        pd.DataFrame({"arm": arm, "world": range(9), "slope": gain * ate, "slope_true": ate})
        for arm, gain in [("weak", 0.2), ("ideal", 1)]
    ).assign(condition="as_trained", verdict="hit", association=0.0)
    gains = evtype.audit(table).query("measure == 'gain'")
    assert dict(zip(gains["arm"], gains["value"], strict=True)) == pytest.approx(
        {"weak": 0.2, "ideal": 1}
    )


def test_a_flat_model_is_not_said_to_follow_anything(tiny_run):
    hidden, dose, noise = np.random.default_rng(0).normal(size=(3, 600))
    is_set = np.arange(600) < 200
    dose = np.where(is_set, dose, hidden + 0.3 * dose)
    table = pd.DataFrame({"x": dose, "y": dose - 3 * hidden * ~is_set + 0.3 * noise, "set": is_set})
    roles = {"treatment": "x", "outcome": "y", "experimental": "set", "n_contexts": 256}
    assert "flat whatever it is shown" in evtype.ask(tiny_run, table, **roles).verdict()
    asked = evtype.ask("obs", table, **roles)
    assert "follows the passive rows" in asked.verdict()
    for signs, said in [
        ((-1, 1, 1), "follows the experiments"),
        ((-1, 1, 0), "follows neither"),
        ((1, 1, 1), "does not tell them apart"),
    ]:
        model_signs = dict(zip(["passive", "experiments", "both"], signs, strict=True))
        assert said in replace(asked, model_signs=model_signs).verdict()
