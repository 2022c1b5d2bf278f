"""Laws that every combination of edits must obey."""

from dataclasses import replace
from functools import cache, partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evtype
from evtype import Battery, EvidenceConfig, EvtypeError, Family
from evtype.evidence import CONDITIONS, under
from evtype.patching import (
    Bench,
    EditedReader,
    Hold,
    Knockout,
    Path,
    Read,
    Resample,
    Site,
    Steer,
    Transplant,
    Zero,
    engine,
    grid,
)
from evtype.patching.plan import Plan
from evtype.patching.sites import HEAD_HOOKS, HOOKS
from tests.helpers import ORDERS, random_reader

BATTERY = Battery(worlds=Family(variables=3), n_worlds=2, n_rep=1)
(CASE,) = BATTERY.batches()
DONORS = [name for name in CONDITIONS if name not in ("as_trained", "same", "obs_4")][:12]
ROWS = ["all", "obs", "probe", "query", "context", "numbers", "obs.cause", "record_1", "last"]
reader = cache(random_reader)

orders, layers = st.sampled_from(ORDERS), st.integers(0, 2)
rows, heads = st.sampled_from(ROWS), st.sampled_from([None, 0, 3])
donors = st.sampled_from(["zero", "mirror", "swap_tags", "probes_first", "erase_obs", "obs_6"])


@st.composite
def sites(draw, hooks=HOOKS, layers=layers):
    hook = draw(st.sampled_from(hooks))
    return Site(hook, draw(layers), draw(rows), draw(heads) if hook in HEAD_HOOKS else None)


@st.composite
def paths(draw, donor):
    receiver = draw(sites("qkv", st.integers(1, 2)))
    below = sites(["z"], st.integers(0, receiver.layer - 1))
    return Path(receiver, draw(st.lists(below, min_size=1, max_size=3)), donor)


def from_one(donor):
    return st.lists(
        sites().map(partial(Transplant, donor=donor)) | paths(donor), min_size=1, max_size=4
    )


any_edit = st.one_of(
    st.builds(Transplant, sites(), donors),
    donors.flatmap(paths),
    *(st.builds(kind, sites()) for kind in (Zero, Hold, Resample)),
    st.builds(Steer, sites(["resid_pre", "v", "mlp_out"])),
    st.builds(Knockout, sites(["pattern"])),
    st.builds(Read, layers, rows, heads),
)


def answers(order, edits, case=CASE):
    return EditedReader(reader(order=order), edits)(case.evidence, case.queries).value


def same(one, other):
    np.testing.assert_allclose(one, other, atol=2e-4)


@given(orders, donors.flatmap(from_one), st.randoms())
def test_edits_from_one_donor_may_come_in_any_order_and_twice(order, edits, random):
    same(answers(order, edits), answers(order, random.sample(edits * 2, 2 * len(edits))))


@given(orders, donors, sites(), st.lists(any_edit, max_size=1))
def test_a_site_may_be_split_by_rows_and_by_heads(order, donor, site, others):
    whole = replace(site, rows="all", head=None)
    by_rows = [replace(whole, rows=part) for part in ("bos", "tags", "names", "numbers")]
    by_heads = [replace(whole, head=n) for n in range(4)] if site.hook in HEAD_HOOKS else [whole]
    expected = answers(order, [others, Transplant(whole, donor)])
    for parts in (by_rows, by_heads):
        same(answers(order, [others, [Transplant(part, donor) for part in parts]]), expected)


@given(orders, donors.flatmap(paths))
def test_a_path_may_be_split_by_sender_and_by_receiver(order, path):
    receivers = [path.site]
    if path.site.head is None:
        receivers = [replace(path.site, head=head) for head in range(4)]
    parts = [Path(to, [sender], path.donor) for sender in path.senders for to in receivers]
    same(answers(order, parts), answers(order, path))


@given(orders, st.lists(any_edit, min_size=1, max_size=3) | donors.flatmap(from_one))
def test_no_shortcut_of_the_planner_changes_an_answer(order, edits):
    with mock.patch.object(engine, "plan", lambda *_: Plan(None, 0, 0)):
        expected = answers(order, edits)
    same(answers(order, edits), expected)


EVERYTHING = [
    *grid(["resid_pre", "resid_mid", "resid_post"], range(3)),
    *(grid(["resid_pre"], [layer], ["context", "query"]) for layer in range(3)),
    *(grid([hook], range(3)) for hook in ("k+v", "z", "attn_out", "pattern+v")),
    [Transplant(Site("resid_pre", 1)), Path(Site("k", 2), [Site("z", 0), Site("z", 1)])],
]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("donor", DONORS)
def test_patching_everything_gives_the_donors_own_answers(donor, order):
    model = reader(order=order)
    for shuffle in (False, True):
        battery = BATTERY.replace(evidence=EvidenceConfig(shuffle=shuffle))
        expected = evtype.score_readers({"": model}, battery, [donor, "as_trained"])
        expected = (expected["slope"] * np.sign(expected["slope_true"])).to_numpy()
        bench = Bench(model, battery, [0, 1])
        for ends, slopes in [
            (("as_trained", donor), expected[:2]),
            ((donor, "as_trained"), expected[2:]),
        ]:
            table = bench.slopes(EVERYTHING, *ends)
            same(table["slope_patched"], np.tile(slopes, len(EVERYTHING)))
            same(table["slope_donor"], table["slope_patched"])


@pytest.mark.parametrize("order", ORDERS)
def test_transplanting_whole_records_equals_a_prompt_with_those_records(order):
    def last_is_passive(evidence):
        return replace(evidence, target=np.where(np.arange(6) == 5, -1, evidence.target))

    # Earlier records are included, since they stand further back if the last one is longer.
    expected = reader(order=order)(under(last_is_passive, CASE.evidence), CASE.queries).value
    edits = [
        Transplant(Site("resid_pre", 0, "context"), last_is_passive),
        Transplant(Site("resid_pre", 0, "record_5"), "swap_tags"),
    ]
    same(answers(order, edits), expected)


def test_a_donor_is_lined_up_by_record_and_cell():
    """Layer 0's values depend on the token alone, and these donors only move the numbers."""
    for donor in ("swap_tags", "probes_first"):
        same(answers("name", Transplant(Site("v", 0, "numbers"), donor)), answers("name", []))


def test_the_donor_is_named_once():
    bench = evtype.bench("obs_probe", among="all", n_worlds=12, n_rep=2)
    site = Site("resid_pre", 1, "context+query")
    halves = [Transplant(replace(site, rows=rows)) for rows in ("context", "query")]
    for table, donor in [
        (bench.release([halves], recipient="zero", donor="as_trained"), "as_trained"),
        (bench.release([halves], donor="mirror"), "mirror"),
        (bench.release([Transplant(site, "mirror")]), "mirror"),
    ]:
        assert set(table["donor"]) == {donor}
        np.testing.assert_allclose(table["release"], 1, atol=1e-3)
    with pytest.raises(EvtypeError, match="one donor, but this variant has mirror and zero"):
        bench.release([Transplant(site, "mirror")], donor="zero")
    with pytest.raises(EvtypeError, match="are both zero"):
        bench.release([Transplant(site)], recipient="zero")


def test_gradients_are_exact_for_a_near_donor_also_where_edits_overwrite_each_other():
    def near(evidence):
        is_even = np.rint(2 * evidence.values + 9) % 2 == 0
        step = np.where(is_even, 0.5, -0.5) * (np.abs(evidence.values) < 4)
        return replace(evidence, values=evidence.values + step * evidence.is_passive[..., None])

    model = random_reader()
    numerals = model.model.embed.weight[:19]
    numerals[1::2] = numerals[:-1:2] + 0.0005 * numerals[1::2]  # Pairs that are nearly alike.
    variants = [
        Read(1, "obs"),
        grid(["resid_pre"], [0, 1, 2], ["obs"]),
        grid(["z", "resid_post"], [1]),
        [Transplant(Site("v", 1))] * 2,
        [Path(Site("k", 2), [Site("z", 1, head=head)]) for head in (0, 3)],
    ]
    bench = Bench(model, BATTERY, [0, 1])
    exact, estimate = (
        table["slope_patched"] - table["slope_recipient"]
        for table in (bench.slopes(variants, donor=near, method=m) for m in ("exact", "gradient"))
    )
    np.testing.assert_allclose(estimate, exact, atol=0.03 * exact.abs().mean())
