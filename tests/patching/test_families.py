"""Every site and edge of each family of public model, held to plain hooks on the stock model."""

from itertools import product

import numpy as np
import pytest
import torch

import evtype
from evtype import EvtypeError
from evtype.patching import Apply, Knockout, Site, Steer, Transplant, Within, Zero
from evtype.patching.cache import Needs
from evtype.patching.edges import HOOKS as EDGE_HOOKS
from evtype.patching.edges import EdgeRunner, projections
from evtype.patching.graph import Graph
from evtype.patching.sites import HEAD_HOOKS, HOOKS
from tests.patching.stock import FAMILIES, LAYERS, Stock, save_family

PAIR = {"clean": "a b cd e", "corrupt": "a x cy e", "answer": "p", "foil": "q"}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    folder = save_family(tmp_path_factory.mktemp(request.param), request.param)
    return evtype.bench(folder, pairs=[PAIR]), Stock(folder)


def difference(bench, logits):
    (pair,) = bench.pairs
    return float(logits[-1, pair.answer[0]] - logits[-1, pair.foil[0]])


def putting(site, new):
    positions = {"all": slice(None), "last": -1}.get(site.rows) or int(site.rows)
    part = next((each for each in (site.head, site.neuron) if each is not None), slice(None))

    def edit(x):
        x[positions, part] = new(x.clone())[positions, part]
        return x

    return {(site.hook, site.layer): edit}


def every_site(shape):
    for hook, layer, rows in product(HOOKS, range(LAYERS), ["all", "5", "last"]):
        if not (hook == "resid_mid" and shape.is_parallel):
            yield Site(hook, layer, rows)
            if hook in HEAD_HOOKS:
                yield Site(hook, layer, rows, head=1)
            if hook == "neurons":
                yield Site(hook, layer, rows, neuron=3)


@pytest.mark.parametrize(("recipient", "donor"), [("corrupt", "clean"), ("clean", "corrupt")])
def test_a_transplant_at_every_site(family, recipient, donor):
    bench, stock = family
    ids, given = (getattr(bench.pairs[0], name).tolist() for name in (recipient, donor))
    sites, seen = list(every_site(bench.network.shape)), stock.run(given)[1]
    sites = sites[recipient == "clean" :: 2]
    table = bench.release([Transplant(site) for site in sites], recipient)
    expected = [
        difference(bench, stock.run(ids, putting(s, lambda _, s=s: seen[s.hook, s.layer]))[0])
        for s in sites
    ]
    np.testing.assert_allclose(table["metric_patched"], expected, atol=1e-4)
    assert table.groupby("hook")["metric_patched"].std().min() > 1e-3


def test_other_edits(family):
    bench, stock = family
    ids, shape = bench.pairs[0].clean.tolist(), bench.network.shape
    seen, direction = stock.run(bench.pairs[0].corrupt.tolist())[1], torch.randn(shape.d_head)
    basis, cases = torch.linalg.qr(torch.randn(shape.d_head, 2)).Q, []
    for hook, layer in product("qkvz", range(LAYERS)):
        site, other = Site(hook, layer, head=2), seen[hook, layer]
        cases += [
            (Zero(site), lambda x: 0 * x),
            (Steer(site, 2, direction), lambda x: x + 2 * direction),
            (Apply(site, lambda x: x.roll(1, 1).mul_(2)), lambda x: 2 * x.roll(1, 0)),
            (Apply(site, lambda x, donor: x * donor), lambda x, other=other: x * other),
            (Within(Transplant(site), basis), lambda x, o=other: x + (o - x) @ basis @ basis.T),
        ]
    hidden = torch.arange(len(ids)) != 6
    cut = Knockout(Site("pattern", 0, "last", head=0), source="6")
    cases.append((cut, lambda x: x * hidden / (x * hidden).sum(-1, keepdim=True)))
    expected = [difference(bench, stock.run(ids, putting(e.site, new))[0]) for e, new in cases]
    # Apart as well, since a function makes the whole scan compute every position.
    for chosen in (slice(None), slice(None, None, 5)):
        table = bench.release([edit for edit, _ in cases][chosen], "clean")
        np.testing.assert_allclose(table["metric_patched"], expected[chosen], atol=1e-4)


def test_edges(family):
    bench, stock = family
    graph, rng = Graph(bench.network.shape, ["2+3", "last"]), np.random.default_rng(0)
    clean, corrupt = bench.pairs[0].clean.tolist(), bench.pairs[0].corrupt.tolist()
    cache = next(bench.caches(Needs(EDGE_HOOKS, ["corrupt"]), "clean"))
    runner = EdgeRunner(graph, projections(bench.network), cache, "corrupt")
    taken = graph.exists & (rng.random(graph.exists.shape) < 0.3)
    positions = [[2, 3], [7], [0, 1, 4, 5, 6]]
    listed = [
        (graph.senders[s].node, graph.receivers[r].node, positions[part])
        for part, r, s in np.argwhere(taken)
    ]
    expected = pytest.approx(difference(bench, stock.with_edges(clean, corrupt, listed)), abs=1e-4)
    assert cache.metric(runner.run(taken, keeps=False)).item() == expected
    assert cache.metric(runner.run(graph.exists & ~taken, keeps=True)).item() == expected
    whole = Graph(bench.network.shape)
    paths = [graph.path(*edge) for edge in np.argwhere(taken[:2])]
    both = taken & (np.arange(3) < 2)[:, None, None]
    by_paths = bench.release([paths], "clean")["metric_patched"].item()
    assert by_paths == pytest.approx(cache.metric(runner.run(both, keeps=False)).item(), abs=1e-4)
    n_into_mlps = 2 * 1 + 5 + 2 * 4 * (not bench.network.shape.is_parallel)
    assert whole.exists.sum() == 12 * (1 + 6) + n_into_mlps + 11


def test_edge_gradients_are_the_slopes_of_small_edge_patches(family):
    bench, _ = family
    graph = Graph(bench.network.shape)
    cache = next(bench.caches(Needs(EDGE_HOOKS, ["corrupt"]), "clean"))
    runner = EdgeRunner(graph, projections(bench.network), cache, "corrupt")
    with torch.no_grad():
        estimates = runner.estimates(torch.ones(1), steps=1).numpy()
    weights = graph.exists * np.random.default_rng(0).normal(size=graph.exists.shape) * 2e-3
    less, more = (cache.metric(runner.run(sign * weights, keeps=False)) for sign in (1, -1))
    assert (more - less).item() / 2 == pytest.approx((estimates * weights).sum(), rel=0.03)


@pytest.mark.parametrize("kind", ["mistral", "phi", "olmo2"])
def test_another_architecture_gives_its_own_logits(kind, tmp_path):
    from transformers import AutoModelForCausalLM

    bench = evtype.bench(save_family(tmp_path, kind, num_key_value_heads=2), pairs=[PAIR])
    logits = AutoModelForCausalLM.from_pretrained(tmp_path)(
        torch.tensor(bench.pairs[0].clean[None])
    )
    table = bench.release([Transplant(Site("z", 0))])
    assert table["metric_clean"][0] == pytest.approx(
        difference(bench, logits.logits[0].detach()), abs=1e-4
    )


@pytest.mark.parametrize(
    ("kind", "changes"), [("bloom", {}), ("opt", {}), ("granite", {"residual_multiplier": 0.5})]
)
def test_or_is_refused_by_name(kind, changes, tmp_path):
    with pytest.raises(EvtypeError, match=f"architecture {kind} cannot be patched"):
        evtype.bench(save_family(tmp_path, kind, **changes), pairs=[PAIR])


def test_a_long_prompt(tmp_path):
    pair = PAIR | {name: PAIR[name] + " and so on" * 20 for name in ("clean", "corrupt")}
    bench, stock = (
        evtype.bench(save_family(tmp_path, "llama"), pairs=[pair], min_gap=0),
        Stock(tmp_path),
    )
    site, (pair,) = Site("v", 0, "5"), bench.pairs
    logits, _ = stock.run(pair.clean.tolist(), putting(site, lambda x: 0 * x))
    assert bench.release([Zero(site)])["metric_patched"][0] == pytest.approx(
        difference(bench, logits), abs=1e-4
    )


def test_a_model_in_16_bits_is_patched_in_them(tmp_path, monkeypatch):
    options = {"pairs": [PAIR], "hooks": ["z", "pattern"], "heads": "each"}
    wide = evtype.patch(save_family(tmp_path, "llama"), **options)
    monkeypatch.setattr("evtype.models.hub.working_dtype", lambda *_: torch.bfloat16)
    narrow = evtype.patch(tmp_path, **options)
    assert 0 < (narrow["metric_patched"] - wide["metric_patched"]).abs().max() < 0.2
