"""Circuits and subspaces: planted ones are found, and the ends of the curve are exact."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import evtype
from evtype import Battery, EvtypeError, Family, Format
from evtype.cli import app
from evtype.models.config import ModelConfig
from evtype.models.gpt import GPT
from evtype.models.llama import save_llama
from evtype.patching import Bench, Site, Steer, Subspace, Transplant, Zero
from evtype.patching.cache import Needs
from evtype.patching.circuits import CircuitSearch
from evtype.patching.edges import HOOKS, EdgeRunner, projections
from evtype.patching.engine import edited_values
from evtype.patching.graph import Graph
from evtype.patching.stored import fingerprint
from evtype.patching.subspaces import find_subspaces
from evtype.patching.variants import with_donor
from evtype.scoring import LEAST_SQUARES
from experiments import RESULTS, circuits, low_rank, variables
from tests.helpers import random_reader

SYMBOLS, CLASSES, PLANTED = Format().symbols, "abcd", ["embed>L0H1.v", "L0H1>L1H2.v", "L1H2>logits"]
TURN = torch.linalg.qr(torch.randn(32, 32, generator=torch.Generator().manual_seed(0))).Q


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A letter is a point in the plane of features 0-1. One head copies it to 2-3, another from
    there to 4-5, and the logits read that. A decoy head writes it, larger, where nothing reads.
    All other weights are noise, and the whole stream is rotated.
    """
    torch.manual_seed(0)
    model = GPT(ModelConfig(layers=2, width=32, heads=4, mlp_width=16), len(SYMBOLS))
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(std=0.01)
    points, letters = (
        torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]]),
        [*map(SYMBOLS.index, CLASSES)],
    )
    model.embed.weight += 10 * TURN[31]
    model.embed.weight[letters] += points @ TURN[:2]
    model.head.weight[letters] += 5 * points @ TURN[4:6]
    for layer, head, source, target, size in [(0, 1, 0, 2, 4), (0, 3, 0, 8, 8), (1, 2, 2, 4, 4)]:
        block, own = model.block(layer), slice(8 * head, 8 * head + 2)
        block.v.weight[own] = TURN[source : source + 2]
        block.out.weight[:, own] = size * TURN[target : target + 2].T
    folder = tmp_path_factory.mktemp("planted") / "model"
    save_llama(model, folder)
    return folder


PAIRS = pd.DataFrame(
    [
        {"clean": f"{a} {end}", "corrupt": f"{b} {end}", "answer": f" {a}", "foil": f" {b}"}
        for a in CLASSES for b in CLASSES for end in ("0 +1", "+2 -1", "-3 0 +4") if a != b
    ]
)  # fmt: skip


@pytest.mark.parametrize("method", ["exact", "integrated", "gradient"])
def test_a_planted_circuit_is_found(planted, method):
    edges, curve, _ = evtype.circuit(planted, pairs=PAIRS, method=method, sizes=[0, 2, 3, 110])
    assert sorted((edges["sender"] + ">" + edges["receiver"])[:3]) == sorted(PLANTED)
    assert edges["score"][2] > 0.9 > 0.1 > edges["score"][3:].abs().max() and len(edges) == 110
    assert curve["faithfulness"].tolist() == pytest.approx([0, 0, 1, 1], abs=0.05)
    assert curve["removed"].tolist() == pytest.approx([1, 0, 0, 0], abs=0.05)
    assert curve["random"].tolist() == pytest.approx([0, 0, 0, 1], abs=0.05)


def test_split_edges_say_where_and_a_folder_is_never_anothers(planted, tmp_path):
    PAIRS.to_csv(tmp_path / "pairs.csv", index=False)
    line = f"circuit {planted} --pairs {tmp_path}/pairs.csv --out {tmp_path}/out --size 3,8"
    first, again = (CliRunner().invoke(app, f"{line} --rows changed,last") for _ in range(2))
    assert first.output == again.output and "report.html" in first.output, first.exception
    edges = pd.read_csv(tmp_path / "out/edges.csv")
    assert edges.query("sender == 'embed'").iloc[0].tolist()[1::2] == ["L0H1.v", "changed"]
    assert edges.query("receiver == 'logits'")["rows"].iloc[0] == "last"
    tested = evtype.circuit(planted, pairs=PAIRS, edges=tmp_path / "out/edges.csv", sizes=[3, 8])
    pd.testing.assert_frame_equal(
        tested.faithfulness,
        pd.read_csv(tmp_path / "out/faithfulness.csv"),
        atol=1e-5,
        check_dtype=False,
    )
    assert "different run" in str(CliRunner().invoke(app, line).exception)

    # In a part of the table, nothing need say what `rest` leaves out.
    some = partial(evtype.circuit, planted, pairs=PAIRS, edges=edges[:8].query("rows != 'changed'"))
    with pytest.raises(EvtypeError, match="Give those row sets with --rows"):
        some(edges=edges.query("rows == 'rest'")[:2])
    assert some(rows=["changed", "last"], sizes=1).faithfulness["share"][0] == 1 / 330

    (tmp_path / "out/edges.csv").write_text("sender\n")
    line += " --rows changed,last"
    assert "damaged; delete it" in str(CliRunner().invoke(app, line).exception)
    (tmp_path / "out/edges.csv").unlink()
    assert CliRunner().invoke(app, line).output == first.output


def test_a_model_that_differs_only_in_its_queries_is_another_model():
    reader = random_reader()
    before = fingerprint(reader.network)
    reader.model.block(0).q.weight.data *= 1.1
    assert fingerprint(reader.network) != before


@pytest.mark.parametrize("bases", [{60_000: torch.ones(1, 60_000)}, {0: torch.ones(32, 0)}])
def test_a_made_up_basis_is_refused(bases, tmp_path):
    Subspace(Site("z", 0), bases, "").save(tmp_path / "a.safetensors")
    with pytest.raises(EvtypeError, match="not a subspace"):
        Subspace.load(tmp_path / "a.safetensors")


def test_a_planted_subspace_is_found_saved_and_used(planted, tmp_path):
    found, scores, _ = evtype.subspace(planted, tmp_path, pairs=PAIRS, layer=1, ranks=[1, 2])
    explained = scores.set_index(["search", "rank"])["explained"]
    assert explained["learned", 2] > 0.97 > 0.9 > explained["learned", 1]
    assert explained["random", 2] < 0.5 and ("untrained", 2) in explained
    assert torch.linalg.svdvals(TURN[2:4] @ found.basis(2)).min() > 0.9
    assert torch.equal(Subspace.load(tmp_path).basis(2), found.basis(2))

    used = partial(evtype.patch, planted, pairs=PAIRS, subspace=tmp_path, rank=2)
    assert used()["release"].mean() == pytest.approx(1, abs=0.05)
    assert used(edit="zero")["release"].mean() == pytest.approx(0.5, abs=0.1)
    assert used(edit="steer", dose=0.5)["release"].mean() == pytest.approx(0.5, abs=0.1)
    for options, message in [({"rank": None}, "--rank"), ({"layers": 0}, "--layer does nothing")]:
        with pytest.raises(EvtypeError, match=message):
            used(**options)
    with pytest.raises(EvtypeError, match="another model"):
        evtype.patch("obs_probe", subspace=tmp_path, rank=2)
    with pytest.raises(EvtypeError, match="not a subspace"):
        Subspace.load(planted / "model.safetensors")


def test_a_hypothesis_picks_out_its_own_variable(planted):
    """It says that only the first coordinate of the letter's point is exchanged."""
    whole = evtype.patch(planted, pairs=PAIRS, layers=0, rows="all")
    x = {"a": 1, "b": 0, "c": -1, "d": 0}
    share = [
        (x[a[0]] - x[b[0]]) ** 2 / (4 if abs(ord(a[0]) - ord(b[0])) == 2 else 2)
        for a, b in zip(PAIRS["clean"], PAIRS["corrupt"], strict=True)
    ]
    pairs = PAIRS.assign(stated=(whole["metric_corrupt"] - whole["metric_clean"]) * share)
    found, scores, _ = evtype.subspace(planted, pairs=pairs, layer=1, ranks=1, hypothesis="stated")
    first, second = (TURN[2:4] @ found.basis()).abs()
    assert scores["explained"][0] > 0.95 and first > 10 * second


@pytest.fixture(scope="module", params=[("query_first", "mirror"), ("published", "swap_tags")])
def worlds(request):
    """In the published format an experiment is the longer record, so swapping tags moves tokens."""
    battery = Battery(worlds=Family(variables=2), n_worlds=12, n_rep=2)
    return Bench(random_reader(order=request.param[0]), battery, range(12), least=1), request.param[
        1
    ]


def test_on_worlds_all_edges_give_1_and_none_0_and_each_is_a_path(worlds):
    bench, donor = worlds
    graph, rng = Graph(bench.network.shape), np.random.default_rng(0)
    cache = next(bench.caches(Needs(HOOKS, [donor]), "as_trained"))
    runner = EdgeRunner(graph, projections(bench.network), cache, donor)
    same = partial(torch.testing.assert_close, atol=2e-4, rtol=0)
    for keeps in (True, False):
        own, other = (cache.read(cache.trace(which).final) for which in (None, donor))
        same(cache.read(runner.run(graph.exists, keeps)), own if keeps else other)
        same(cache.read(runner.run(graph.only([]), keeps)), other if keeps else own)
    some = graph.exists & (rng.random(graph.exists.shape) < 0.15)
    paths = with_donor([graph.path(*edge) for edge in np.argwhere(some)], donor)
    same(cache.read(runner.run(some, False)), edited_values(cache, [paths])[0])
    assert graph.connected(some).sum() < some.sum()
    same(cache.read(runner.run(graph.connected(some), True)), cache.read(runner.run(some, True)))


def test_an_exact_score_is_the_share_of_the_gap_that_a_path_takes():
    search = CircuitSearch.of(evtype.bench("obs_probe", n_worlds=30, n_rep=2))
    best = search.scores().iloc[0]
    _, receiver, sender = np.unravel_index(
        search.graph.find(best.to_frame().T)[0], search.graph.exists.shape
    )
    table = search.task.only(search.scored_on.index).slopes(
        [search.graph.path(0, receiver, sender)]
    )
    moved, gap = (
        table[name] - table["slope_recipient"] for name in ("slope_patched", "slope_donor")
    )
    assert best["score"] == pytest.approx(moved.sum() / gap.sum(), abs=1e-4)
    assert not set(search.scored_on.index) & set(search.held_out.index)


def test_integrated_gradients_agree_with_exact_patches():
    options = {
        "hooks": ["z", "k+v", "read"],
        "heads": "each",
        "rows": "obs",
        "n_worlds": 24,
        "n_rep": 2,
    }
    exact, estimated = (
        evtype.patch("obs_probe", method=m, **options) for m in ("exact", "integrated")
    )
    assert exact["release"].corr(estimated["release"]) > 0.95


def test_a_reader_states_the_change_on_worlds(worlds):
    bench, donor = worlds
    search = partial(
        find_subspaces, bench, Site("resid_pre", 0), donor, ranks=[32], steps=0, controls=False
    )
    if donor == "mirror":  # All of the input makes the model's own change, and no other reader's.
        assert search(bench.reader).scores["explained"][0] == pytest.approx(1, abs=1e-3)
        assert search(LEAST_SQUARES["ls_pooled"]).scores["explained"][0] < 0.9
    else:
        assert search().whole_site == pytest.approx(1, abs=1e-3)


def test_a_subspace_of_full_rank_edits_as_the_site_does(worlds):
    bench, site = worlds[0], Site("z", 1, "obs")
    full = Subspace(site, {32: TURN}, "")
    for edit in (Transplant, Zero, partial(Steer, dose=2)):
        within, whole = (
            bench.slopes([each])["slope_patched"] for each in (full.edit(edit), edit(site))
        )
        np.testing.assert_allclose(within, whole, atol=1e-4)


def listed(*edges):
    return {
        "edges": pd.DataFrame([edge.split(">") for edge in edges], columns=["sender", "receiver"])
    }


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("circuit", listed("L0H4>logits"), "Unknown node 'L0H4'.*head up to 3"),
        ("circuit", listed("embed>L1H2"), "Unknown node 'L1H2' as a receiver"),
        ("circuit", listed("L1H0>L1H2.q"), "from L1H0 to L1H2.q runs backwards"),
        ("circuit", listed("embed>logits", "Embed>Logits"), "listed twice"),
        ("circuit", listed("embed>logits") | {"method": "exact"}, "--method does nothing"),
        ("circuit", listed("embed>logits") | {"rows": "last"}, "--rows does nothing"),
        (
            "circuit",
            {"edges": listed("embed>logits")["edges"].assign(score="0,5")},
            "edge 1 is '0,5'",
        ),
        ("circuit", {"edges": [1]}, "not a table of edges"),
        ("circuit", {"rows": "rest"}, "none of that name"),
        ("circuit", {"split_seed": 1.5}, "--split-seed is 1.5; give a whole number"),
        ("circuit", {"sizes": range(10**9)}, "lists over"),
        ("subspace", {"split_seed": 10**30}, "--split-seed is"),
        ("subspace", {"ranks": ["each", 1]}, "rank of 'each'"),
        ("subspace", {"min_gap": 0.1}, "--min-gap does nothing"),
        ("circuit", {"pairs": PAIRS[:3]}, "too few to hold some out"),
        ("circuit", {"rows": ["all", "last"]}, "overlap"),
        ("circuit", {"sizes": 111}, "0 to 110 edges"),
        ("circuit", {"method": "exact", "steps": 3}, "--steps does nothing"),
        ("subspace", {"ranks": 33}, "1 to its width, 32"),
        ("subspace", {"hook": "z", "head": 0, "ranks": 9}, "1 to its width, 8"),
        ("subspace", {"pairs": PAIRS[:3]}, "too few to hold some out"),
        ("subspace", {"rows": "bos"}, "nothing to learn"),
        ("subspace", {"hypothesis": "ls_pooled"}, "name the column"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_folder_free(
    planted, tmp_path, command, options, message
):
    with pytest.raises(EvtypeError, match=message):
        getattr(evtype, command)(planted, tmp_path, **{"pairs": PAIRS, **options})
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_the_study_makes_its_committed_columns():
    run = evtype.open_run("cured")
    tables = circuits.under_each_donor(run, {"among": "all", "n_worlds": 10, "n_rep": 1}, [4])
    tables |= circuits.by_default("obs_probe", among="all", n_worlds=8, n_rep=1)
    tables |= variables.search(run, False, 4, steps=1) | low_rank.undo(run, 4, steps=1)
    tables |= low_rank.cure(run, 4, 1, [1])
    for path in (RESULTS / "circuits").iterdir():
        assert [*pd.read_csv(path)] == ["order", "model", "seed", *tables[path.stem]]
