from dataclasses import replace

import numpy as np
import pytest

import evtype
from evtype import EvtypeError
from evtype.models.readout import Readout
from evtype.patching import ANALYSES, Bench, classifier
from evtype.patching.components import circuit_search
from tests.helpers import ORDERS


@pytest.fixture(scope="module")
def tables():
    names = ["layers", "attention", "steering", "probes", "attribution"]
    return evtype.dissect("obs_probe", analyses=names, n_worlds=24, n_rep=2)


def test_the_passive_rows_are_sufficient_and_necessary(tables):
    stream = tables["layers"].query("hook == 'resid_pre' and layer == 1").set_index("rows")
    assert stream.loc["obs", "donor"].tolist() == ["zero", "as_trained"]
    assert (stream.loc["obs", "release_low"] > 0.7).all()
    assert (stream.loc["probe", "release_high"] < 0.3).all()


def test_estimates_stand_beside_the_exact_patches_of_their_own_sites(tables):
    both, exact = tables["attribution"], tables["layers"].query("donor == 'zero'")
    assert both["release"][: len(exact)].tolist() == exact["release"].tolist()
    assert both["variant"].tolist() == [*range(99)] and both["estimate"].notna().all()


def test_attention_sums_to_one_over_the_row_types(tables):
    whole = tables["attention"].query("rows in ['obs', 'probe', 'query', 'bos']")
    sums = whole.groupby(["layer", "head"])[["mass", "swap_change"]].sum()
    assert sums["mass"].to_numpy() == pytest.approx(1, abs=2e-3)
    assert sums["swap_change"].to_numpy() == pytest.approx(0, abs=2e-3)


def test_steering_at_no_dose_does_nothing(tables):
    assert tables["steering"].query("dose == 0")["release"].abs().max() < 1e-4


def test_the_probe_is_at_chance_before_the_query_has_read_the_records(tables):
    accuracy = tables["probes"].groupby("layer")["accuracy"].mean()
    assert accuracy[0] < 0.7 < accuracy[2]


def test_the_circuit_search_beats_random_sets_on_worlds_that_it_did_not_choose_on():
    bench = evtype.bench("obs_probe", n_worlds=40, n_rep=2)
    few, everything = circuit_search(bench, sizes=(2, 15), n_random=19).itertuples()
    assert few.release > few.random_mean + 0.2
    assert few.development_worlds + few.holdout_worlds + few.worlds_set_aside == len(bench.worlds)
    assert (everything.release, everything.p) == pytest.approx((1, 1), abs=1e-3)


@pytest.mark.parametrize("edit", ["transplant", "zero", "mean", "resample", "knockout", "steer"])
def test_each_edit_runs_from_the_command_in_both_directions(edit):
    for necessity in (False, True):
        table = evtype.patch(
            "obs_probe",
            edit=edit,
            layers=[2],
            heads="each",
            necessity=necessity,
            among="all",
            n_worlds=8,
        )
        assert table["edit"].unique().tolist() == [edit]
        assert table["head"].unique().tolist() == [0, 1, 2, 3]
        assert table["release"].abs().max() > 0.02


def test_nothing_to_patch_is_said_plainly(tiny_run, tmp_path):
    with pytest.raises(EvtypeError, match="no passive records"):
        evtype.patch("probe")
    with pytest.raises(EvtypeError, match="nothing to patch"):
        evtype.patch("obs", among="hit", n_worlds=2)
    with pytest.raises(EvtypeError, match="Too few worlds"):
        evtype.patch(tiny_run, among="all", n_worlds=2)
    with pytest.raises(EvtypeError, match="Too few worlds"):
        evtype.dissect("obs_probe", tmp_path, analyses="knockouts", among="all", n_worlds=2)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}  # Free for more worlds.
    with pytest.raises(EvtypeError, match="--pairs does nothing"):
        evtype.dissect("obs_probe", pairs=evtype.ioi_pairs(4))
    with pytest.raises(EvtypeError, match="--among all"):
        evtype.patch("cured", heads="each")


@pytest.mark.parametrize("order", ORDERS[1:])
def test_every_analysis_runs_where_swapping_tags_moves_cells(order, monkeypatch):
    monkeypatch.setattr(classifier, "FIT_WORLDS", 40)
    battery = evtype.Battery(worlds=evtype.Family(variables=4), n_worlds=16, n_rep=1)
    # Trained weights, so that zeroing the passive records moves the slope.
    reader = evtype.open_run("paper_obs_probe" if order == "published" else "obs_probe").reader()
    reader = replace(reader, readout=Readout(reader.readout.form.replace(order=order)))
    bench = Bench(reader, battery, range(16), least=2)
    tables = {name: analyse(bench) for name, analyse in ANALYSES.items()}
    scores = evtype.score_readers({"": bench.reader}, battery, ["swap_tags", "as_trained"])
    swapped, own = (scores["slope"] * np.sign(scores["slope_true"])).to_numpy().reshape(2, -1)
    assert tables["types"]["shift"][0] == pytest.approx((swapped - own).mean(), abs=1e-5)


def test_a_stopped_dissection_goes_on(tmp_path):
    def stop(task, done, total):
        if (tmp_path / "cells.csv").exists():
            raise KeyboardInterrupt

    options = {"analyses": ["cells", "knockouts"], "among": "all", "n_worlds": 8}
    with pytest.raises(KeyboardInterrupt):
        evtype.dissect("obs_probe", tmp_path, progress=stop, **options)
    written = (tmp_path / "cells.csv").stat().st_mtime_ns
    resumed = evtype.dissect("obs_probe", tmp_path, **options)
    assert (tmp_path / "cells.csv").stat().st_mtime_ns == written
    for name, table in evtype.dissect("obs_probe", **options).items():
        assert resumed[name]["release"].tolist() == pytest.approx(table["release"].tolist(), 1e-3)
    with pytest.raises(EvtypeError, match="holds a different run"):
        evtype.dissect("obs_probe", tmp_path, decoding="greedy", **options)
