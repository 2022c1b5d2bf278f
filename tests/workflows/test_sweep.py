import pandas as pd
import pytest

import evtype
from evtype import EvtypeError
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
    assert pd.read_csv(tmp_path / "sweep.csv")["hit"].tolist() == again["hit"].tolist()
    with pytest.raises(EvtypeError, match="holds a different run"):
        evtype.sweep(tmp_path, {"training.rate": [0.01]}, settings=TINY)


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
