from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import evtype
from evtype import Battery, EvtypeError, Family, score_readers
from evtype.patching import (
    Bench,
    EditedReader,
    Knockout,
    Mean,
    NoWorlds,
    Path,
    Site,
    Steer,
    Transplant,
    Zero,
    grid,
)
from evtype.patching.bench import with_release
from evtype.patching.measures import divergence
from evtype.patching.sites import HOOKS
from evtype.patching.world_cache import caches_for, edited_logits
from tests.helpers import random_reader

RAGGED = Battery(worlds=Family(variables=(2, 4)), n_worlds=6, n_rep=2)


@pytest.fixture(scope="module")
def bench():
    return Bench(random_reader(), RAGGED, range(6))


def patched(bench, variant):
    return bench.slopes([variant])["slope_patched"]


def test_a_batched_scan_of_ragged_worlds_equals_a_loop_over_sites_and_worlds(bench):
    variants = [
        *grid(["resid_pre", "k+v", "read"], range(3), ["obs", "query"]),
        *grid(["z"], range(3), heads=range(4)),
    ]
    together = bench.slopes(variants).set_index(["variant", "world"])["slope_patched"]
    for index, variant in enumerate(variants):
        alone = patched(replace(bench, worlds=[index % 6]), variant)[0]
        assert together[index, index % 6] == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize("digits", [1, 2])
def test_patching_everything_gives_the_donor(digits):
    bench = Bench(random_reader(digits), RAGGED, range(6))
    for everything in (
        grid(["resid_pre"], [1], ["context", "query"]),
        grid(["z"], range(3)) + grid(["resid_pre"], [0]),
    ):
        table = bench.slopes([everything])
        assert not table["fixed"].any()  # So it was computed, not looked up.
        np.testing.assert_allclose(table["slope_patched"], table["slope_donor"], atol=1e-5)


def test_all_heads_together_equal_the_attention_output(bench):
    heads = patched(bench, grid(["z"], [1], heads=range(4)))
    np.testing.assert_allclose(heads, patched(bench, Transplant(Site("attn_out", 1))), atol=1e-5)


@pytest.mark.parametrize("hook", HOOKS)
def test_no_site_ignores_an_edit(bench, hook):
    table = bench.slopes(grid([hook], range(3), edit=Zero))
    assert (
        (table["slope_patched"] - table["slope_recipient"]).abs().groupby(table["layer"]).max()
        > 1e-3
    ).all()


def test_using_a_cache_does_not_change_it(bench):
    case, variants = next(RAGGED.batches()), grid(HOOKS, range(3), edit=Zero)
    (scene,) = caches_for(bench.reader, case.evidence, case.queries, variants)
    first = edited_logits(scene, variants)
    assert torch.equal(edited_logits(scene, variants), first)
    fresh = bench.reader.model(scene.trace().tokens, *bench.reader.model.place(scene.prompts.tree))
    torch.testing.assert_close(scene.network.unembed(scene.trace().final), fresh, atol=1e-4, rtol=0)


def test_the_model_is_unchanged_after_a_patch_a_failure_and_nested_use(bench):
    before = score_readers({"plain": bench.reader}, RAGGED)

    class Nested:
        site = Site("z", 1)

        def patch(self, scene):
            patched(bench, Zero(Site("v", 0)))
            raise RuntimeError("on purpose")

    with pytest.raises(RuntimeError, match="on purpose"):
        patched(bench, Nested())
    pd.testing.assert_frame_equal(score_readers({"plain": bench.reader}, RAGGED), before)


def test_an_edited_model_is_a_reader(bench):
    edited = EditedReader(bench.reader, Transplant(Site("resid_pre", 0, "obs")))
    zeroed = score_readers({"model": bench.reader}, RAGGED, ["zero"])
    np.testing.assert_allclose(
        score_readers({"edited": edited}, RAGGED)["slope"], zeroed["slope"], atol=1e-6
    )


def test_exactly_the_cells_that_do_not_depend_on_the_weights_are_marked(bench):
    table = bench.slopes(
        grid(["resid_pre", "resid_post", "read"], range(3), ["obs", "probe", "query"])
    )
    gap = table["slope_donor"] - table["slope_recipient"]
    release = (table["slope_patched"] - table["slope_recipient"]) / gap
    is_constant = release.groupby(table["variant"]).std() < 1e-3
    assert table.groupby("variant")["fixed"].all().equals(is_constant)
    assert is_constant.sum() == 10


def test_gradients_are_exact_for_small_edits(bench):
    variants = grid(["resid_pre", "v", "z", "mlp_out"], range(3), edit=partial(Steer, dose=0.003))
    exact, estimate = (
        table["slope_patched"] - table["slope_recipient"]
        for table in (bench.slopes(variants, method=method) for method in ("exact", "gradient"))
    )
    assert np.abs(estimate - exact).sum() < 0.03 * np.abs(exact).sum()


def test_divergence_is_that_of_the_two_answer_distributions(bench):
    one = replace(bench, battery=RAGGED.replace(n_rep=1), worlds=[0])
    edit, (case,) = Zero(Site("z", 1)), one.batches("")
    (scene,) = caches_for(one.reader, case.evidence, case.queries, [edit])
    own, edited = (
        torch.distributions.Categorical(logits=logits[0, 2, :19])
        for logits in (scene.network.unembed(scene.trace().final), edited_logits(scene, [edit])[0])
    )
    expected = torch.distributions.kl_divergence(own, edited).item()
    assert divergence(one, [edit])["kl_at_zero"][0] == pytest.approx(expected, rel=1e-3)


def test_the_guard_sets_worlds_aside_and_counts_them():
    slopes = pd.DataFrame(
        {
            "world": range(3),
            "slope_recipient": 0.0,
            "slope_donor": [0.4, 0.05, -0.3],
            "slope_patched": 0.1,
        }
    ).assign(hook="z", layer=0, rows="all", fixed=False, recipient="as_trained", donor="zero")
    kept = with_release(slopes.assign(variant=0), least=1)
    assert kept[["world", "release", "worlds_set_aside"]].to_numpy().tolist() == [[0, 0.25, 2]]
    with pytest.raises(NoWorlds, match=r"in 1 of 3.*--among all"):
        with_release(slopes.assign(variant=0))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Zero(Site("resid", 0)), "resid_pre, k, v"),
        (lambda: Zero(Site("z", 3)), "layer 3; choose one of: 0, 1, 2"),
        (lambda: Zero(Site("z", -1)), "layer -1"),
        (lambda: Zero(Site("z", 0, head=4)), "head 4; choose one of: 0, 1, 2, 3"),
        (lambda: Zero(Site("mlp_out", 0, head=0)), "has no heads"),
        (lambda: Zero(Site("z", 0, "probes")), "choose from: all"),
        (lambda: Zero(Site("z", 0, "record_6")), "is empty.*record_5"),
        (lambda: Zero(Site("z", 0, "tags.numbers")), "is empty"),
        (lambda: Transplant(Site("z", 0), "erase"), "Unknown condition.*scramble"),
        (lambda: Site("z", 0), "is not an edit"),
        (lambda: Steer(Site("z", 0), 1, torch.ones(8), "mirror"), "needs no donor"),
        (lambda: Mean(Site("z", 0), {}), "no mean of z"),
        (lambda: Steer(Site("z", 0), direction=torch.ones(3)), r"must have \(4, 8\)"),
        (lambda: Knockout(Site("z", 0)), "pattern"),
        (lambda: Path(Site("q", 1), [Site("z", 1)]), "below layer 1"),
    ],
)
def test_bad_sites_and_edits_list_what_is_valid(bench, make, message):
    with pytest.raises(EvtypeError, match=message):
        bench.slopes([make()])


def test_worlds_are_chosen_on_other_contexts_than_they_are_patched_on():
    chosen = evtype.bench("obs_probe", n_worlds=30)
    scores = evtype.score("obs_probe", n_worlds=30, n_rep=4).set_index("world")
    assert chosen.worlds == scores.index[scores["verdict"] == "reversed"].tolist()
    table = chosen.slopes([Zero(Site("z", 0))]).set_index("world")
    assert not np.isclose(
        table["slope_recipient"].abs(), scores["slope"][chosen.worlds].abs()
    ).any()
