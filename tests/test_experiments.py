import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import evtype
from evtype.reporting.demo_page import SHIPPED_SUMMARY
from experiments import (
    RESULTS,
    cure,
    cure_runs,
    figures,
    gpu,
    graphs,
    ledger,
    published,
    published_runs,
    reach,
    study,
    targets,
)
from experiments.benchmarks.inputs import cladder_entries
from experiments.claims import CLAIMS
from experiments.effects import Desk
from experiments.effects.__main__ import EXPERIMENTS, PUBLIC
from experiments.lab import Lab
from experiments.study_runs import configs
from tests.helpers import ROOT


def test_the_whole_study_runs_at_a_tiny_scale(tmp_path):
    (tmp_path / "models.json").write_text(json.dumps(cladder_entries()))
    lab = Lab("tiny", tmp_path / "runs", tmp_path / "results", tmp_path / "models.json")
    study.make_tables(lab)
    made, committed = (
        {p.name for p in folder.iterdir()} for folder in (lab.results, RESULTS / "laptop")
    )
    assert made >= {name for name in committed if not name.startswith(("mechanism", "study"))}
    assert "inconclusive (did not learn)" in ledger.render(lab.results, "tiny")
    assert lab.folder("alpha-1") == lab.folder("balanced-obs") == lab.folder("obs")


def test_the_paper_scale_has_the_same_runs_at_the_published_sizes():
    paper = configs("paper")
    assert paper.keys() == configs("laptop").keys()
    assert paper["positive-probe"] == paper["probe"] != paper["balanced-probe"]
    assert paper["large-probe"].n_parameters > 9e8


def test_the_ledger_is_that_of_the_committed_tables_and_finds_every_claim():
    text = ledger.render(RESULTS / "laptop", "laptop")
    assert text == (ROOT / "docs/replication.md").read_text("utf-8")
    elsewhere = sum("laptop" not in claim.scales for claims in CLAIMS.values() for claim in claims)
    assert text.count("| not run at this scale |") == elsewhere


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.1, 0.4, "replicates"),
        (0, 0.4, "inconclusive"),
        (0.4, 0.6, "inconclusive"),
        (-0.3, -0.1, "differs"),
    ],
)
def test_the_verdict_rule(low, high, expected):
    assert ledger.verdict(low, high, (0, 0.5)) == expected
    assert ledger.verdict(low, high, (0, 0.5), learned=False) == "inconclusive"


def test_the_notebooks_draw_every_committed_figure(tmp_path):
    shutil.copytree(RESULTS, tmp_path / "experiments/results")
    (tmp_path / "figures").mkdir()
    figures.execute([*figures.NOTEBOOKS, figures.TOUR], tmp_path / "figures")
    committed = {p.name for p in figures.FOLDER.iterdir() if p.suffix in (".png", ".pdf")}
    assert {p.name for p in (tmp_path / "figures").iterdir()} == committed


@pytest.mark.parametrize("recipe", ["published", "ours"])
def test_the_gpu_script_at_a_tiny_size(recipe, tmp_path):
    gpu.arm("obs_probe", recipe, out=tmp_path, runs=tmp_path / "runs", device="cpu", tiny=True)
    tables = tmp_path / f"tiny-{recipe}-obs_probe"
    assert not pd.read_csv(tables / "summary.csv")["learned"][0]
    assert "swap_tags" in (tables / "changes.csv").read_text()


def test_the_cure_runs_at_a_tiny_scale(tmp_path):
    (tmp_path / "models.json").write_text(json.dumps(cladder_entries()))
    lab = Lab(
        "tiny",
        tmp_path / "runs",
        tmp_path / "out",
        tmp_path / "models.json",
        cells=cure_runs.configs,
    )
    cure.run(lab)
    assert names(lab.results) == {name for name in names(RESULTS / "cure") if "public" not in name}


def test_the_partial_graph_experiments_run_at_a_tiny_scale(tmp_path):
    graphs.run(lab := Lab("tiny", tmp_path / "runs", tmp_path / "out", cells=graphs.configs))
    assert names(lab.results) == {n for n in names(RESULTS / "graphs") if "benchmarks" not in n}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_on_abduction_makes_its_committed_columns(name):
    data = Path(os.environ.get("EVTYPE_DATA", "none"))
    if EXPERIMENTS[name] in PUBLIC and not data.is_dir():
        pytest.skip("EVTYPE_DATA does not name the folder of public data")
    table = pd.concat(EXPERIMENTS[name](Desk(data, tiny=True)))
    assert set(table) == set(pd.read_csv(RESULTS / "effects" / f"{name}.csv"))
    assert table["truth_layer"].notna().all()


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_the_study_in_the_papers_format_runs_at_a_tiny_scale(tmp_path):
    published.run(
        lab := Lab("tiny", tmp_path / "runs", tmp_path / "out", cells=published_runs.configs)
    )
    assert names(lab.results) >= {
        name
        for name in names(RESULTS / "published")
        if not name.startswith(("mechanism", "seeds_"))
    }
    reach.run(lab := Lab("tiny", tmp_path / "mid", tmp_path / "reach", cells=reach.configs))
    assert names(lab.results) == names(RESULTS / "reach")


def test_the_shipped_runs_in_the_papers_format_meet_their_targets():
    table = published.shipped_summary()
    pd.testing.assert_frame_equal(
        table, pd.read_csv(SHIPPED_SUMMARY), atol=0.011, check_dtype=False
    )
    rates = table.set_index(["arm", "condition"])
    assert rates["reversed"]["paper_obs", "as_trained"] >= 0.9
    assert rates["ratio_true"]["paper_obs", "as_trained"] <= -0.25
    assert rates["hit"]["paper_probe", "as_trained"] >= 0.85
    assert rates["hit"]["paper_obs_probe", "erase_obs"] >= 0.8
    run = evtype.open_run("paper_obs_probe")
    readers = {"ours": run.reader(), "stock": targets.through_transformers(run.path)}
    slopes = evtype.score_readers(readers, run.config.battery(n_worlds=3))["slope"]
    assert slopes[:3].tolist() == pytest.approx(slopes[3:].tolist(), abs=1e-5)
