import pandas as pd
import pytest

import evtype
from evtype import EvtypeError
from evtype.experiment.sweep_scores import SUMMARY, read_summary
from tests.helpers import TINY, weights
from tests.stand_ins import stand_in_for_slurm

SETTINGS = {**TINY, "training.steps": 10, "training.weight_decay": 1}


def test_failed_cells_do_not_stop_the_rest_and_finished_ones_are_skipped(tmp_path):
    grid = {"training.rate": [1e30, -1, 0.01]}
    table = evtype.sweep(tmp_path, grid, settings=SETTINGS)
    assert table["status"].tolist() == ["failed", "failed", "finished", "finished"]
    assert "finite" in table["error"][0] and "greater than 0" in table["error"][1]
    run = tmp_path / "runs/training.rate=0.01"
    assert table["delta"][2] == pytest.approx(evtype.score(run)["delta"].mean())

    written = (run / "scores.csv").stat().st_mtime_ns
    again = evtype.sweep(tmp_path, {"training.rate": [0.01]}, settings=SETTINGS)
    assert (run / "scores.csv").stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(
        again[["hit", "delta"]], table[["hit", "delta"]][2:].reset_index(drop=True)
    )
    assert pd.read_csv(tmp_path / "sweep.csv")["status"].tolist() == table["status"].tolist()
    with pytest.raises(EvtypeError, match="holds a different run"):
        evtype.sweep(tmp_path, {"training.rate": [0.01]}, settings=TINY)


def test_grids_add_up_and_a_foreign_score_table_is_neither_used_nor_lost(tmp_path):
    settings = {**SETTINGS, "evidence.type": "probe"}
    run = evtype.train(tmp_path / "runs/seed=0", settings=settings)
    theirs = run.path / "scores.csv"
    evtype.score(run, theirs, worlds="agreeing", n_worlds=7)
    before = theirs.read_bytes()
    first = evtype.sweep(tmp_path, {"seed": [0]}, settings=settings)
    assert first["n_worlds"].tolist() == [200] and theirs.read_bytes() == before
    assert first["delta"][0] == pytest.approx(evtype.score(run)["delta"].mean())

    results = tmp_path / "sweep.csv"
    pd.read_csv(results).assign(note="mine").to_csv(results, index=False)
    longer = {**settings, "training.steps": 11}
    second = evtype.sweep(tmp_path, {"training.rate": [0.02]}, settings=longer)
    assert second["cell"].tolist() == ["training.rate=0.02"]
    evtype.score(run, theirs, n_worlds=3)
    evtype.sweep(tmp_path, {"seed": [0]}, settings=settings)
    both = pd.read_csv(results).set_index("cell").loc[["seed=0", "training.rate=0.02"]]
    shown = both[["seed", "training.rate", "training.steps", "n_worlds"]]
    assert shown.to_numpy().tolist() == [[0, 0.01, 10, 200], [0, 0.02, 11, 200]]
    assert both["delta"].tolist() == pytest.approx([first["delta"][0], second["delta"][0]])
    assert both["note"]["seed=0"] == "mine"

    summary = (run.path / SUMMARY).read_bytes()
    (tmp_path / "runs/training.rate=0.02" / SUMMARY).write_bytes(summary)
    assert read_summary(tmp_path / "runs/training.rate=0.02") is None


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"seed": [0, 1]}, {"settings": {"seed": 2}}, "seed is set, and the grid varies seed"),
        ({"model.width": [8]}, {"settings": {"model": {"width": 16}}}, "model.width is set"),
        ({"model": [{"width": 8}]}, {"settings": {"model.layers": 1}}, "model.layers is set"),
        ({"seed": [0, 1, 0]}, {}, "seed = 0 twice"),
        ({"training.rate": [1, 1.0]}, {}, "are the same run"),
        ({"evidence.type": ["obs", "OBS"]}, {}, "are the same run"),
        ({"seed": [0]}, {"workers": 2, "slurm": {}}, "workers does nothing on Slurm"),
        ({"seed": [0]}, {"slurm": {"time": "4:00:00"}}, "whole minutes"),
        ({"seed": [0]}, {"slurm": {"nodes": 2}}, "one process"),
    ],
)
def test_what_would_do_nothing_is_refused_before_any_work(tmp_path, grid, options, message):
    with pytest.raises(EvtypeError, match=message):
        evtype.sweep(tmp_path, grid, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["sweep.csv", "run.json", "demo.json"])
def test_a_folder_of_other_work_is_refused(tmp_path, name):
    (tmp_path / name).write_text("mine\n")
    with pytest.raises(EvtypeError, match=r"not a sweep's table|holds something else"):
        evtype.sweep(tmp_path, {"seed": [0]})


def test_a_grid_over_an_unknown_setting_is_refused(tmp_path):
    with pytest.raises(EvtypeError, match="Unknown setting 'seeds'"):
        evtype.sweep(tmp_path, {"seeds": [0, 1]})


def test_a_sweep_through_a_stand_in_for_slurm(tmp_path, monkeypatch):
    stand_in_for_slurm(tmp_path, monkeypatch, "short")
    table = evtype.sweep(
        tmp_path / "sweep", {"seed": [0, 1]}, settings=SETTINGS, slurm={"partition": "short"}
    )
    assert set(table["status"]) == {"finished"}
    alone = evtype.train(tmp_path / "alone", settings=SETTINGS, seed=1)
    assert weights(tmp_path / "sweep/runs/seed=1") == weights(alone)


def test_a_cell_does_not_depend_on_what_its_worker_did_before(tmp_path):
    evtype.sweep(tmp_path / "sweep", {"seed": [0, 1]}, settings=SETTINGS, workers=1)
    alone = evtype.train(tmp_path / "alone", settings=SETTINGS, seed=1)
    assert weights(tmp_path / "sweep/runs/seed=1") == weights(alone)
