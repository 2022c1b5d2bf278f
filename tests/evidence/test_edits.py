import numpy as np
import pytest

from evtype import Battery, EvidenceConfig, EvtypeError, Family
from evtype.evidence import standard_conditions, under


def contexts(**config):
    return next(Battery(evidence=EvidenceConfig(**config), n_worlds=6, n_rep=3).batches()).evidence


@pytest.fixture(params=[False, True], ids=["ordered", "shuffled"])
def mixed(request):
    return contexts(shuffle=request.param)


def passive(evidence):
    return evidence.values[evidence.is_passive].reshape(len(evidence), -1, 5)


def probes(evidence):
    return evidence.values[~evidence.is_passive].reshape(len(evidence), -1, 5)


@pytest.mark.parametrize(
    ("name", "counts"),
    {"none": (0, 0), "obs": (4, 0), "int": (0, 4), "probe": (0, 4), "obs_probe": (4, 2)}.items(),
)
def test_each_type_has_its_records_and_takes_all_its_conditions(name, counts):
    evidence = contexts(type=name)
    assert (evidence.n_passive, evidence.n_probes) == counts
    on_cause = (evidence.target == evidence.cause[:, None]) | evidence.is_passive
    assert on_cause.all() == (name != "int")
    for condition in standard_conditions(EvidenceConfig(type=name)):
        assert len(under(condition, evidence)) == len(evidence)


def test_probes_show_the_value_that_was_set():
    family = Family(noise_sd=0, kind="unconfounded")
    case = next(
        Battery(
            worlds=family, evidence=EvidenceConfig(type="probe"), n_worlds=20, n_rep=1
        ).batches()
    )
    x, y = (case.evidence.column(c) for c in (case.evidence.cause, case.evidence.outcome))
    assert set(np.abs(x).ravel()) == {0.5, 1, 1.5, 2}
    strength = case.truth.done[:, -1:] / np.tanh(1)
    np.testing.assert_allclose(y, np.rint(2 * strength * np.tanh(x)) / 2)


def test_shuffling_changes_the_order_alone():
    ordered, shuffled = contexts(), contexts(shuffle=True)
    assert not shuffled.is_passive[:, 0].all()
    np.testing.assert_array_equal(
        shuffled.reorder(shuffled.record_id.argsort(1)).values, ordered.values
    )


@pytest.mark.parametrize(
    ("condition", "n_passive"),
    {
        "erase_obs": 0,
        "obs_1": 1,
        "obs_4": 4,
        "obs_8": 8,
        "add_obs": 8,
        "zero": 4,
        "cross": 4,
    }.items(),
)
def test_passive_edits_leave_the_probes_alone(mixed, condition, n_passive):
    edited = under(condition, mixed)
    assert edited.n_passive == n_passive
    np.testing.assert_array_equal(probes(edited), probes(mixed))


def test_doses_are_nested(mixed):
    np.testing.assert_array_equal(passive(under("obs_2", mixed)), passive(mixed)[:, :2])
    np.testing.assert_array_equal(passive(under("obs_8", mixed))[:, 4:], passive(mixed))


def test_doubling_adds_fresh_probes(mixed):
    doubled = probes(under("double_probes", mixed))
    np.testing.assert_array_equal(doubled[:, :2], probes(mixed))
    assert (doubled[:, 2:] != doubled[:, :2]).mean() > 0.5


def test_scrambling_keeps_each_column_but_not_the_records(mixed):
    before, after = passive(mixed), passive(under("scramble", mixed))
    np.testing.assert_array_equal(np.sort(after, 1), np.sort(before, 1))
    assert sorted(map(tuple, after[0])) != sorted(map(tuple, before[0]))


def test_the_controls_change_one_thing_each(mixed):
    swapped, first, mirrored = (under(c, mixed) for c in ("swap_tags", "probes_first", "mirror"))
    np.testing.assert_array_equal(swapped.values, mixed.values)
    np.testing.assert_array_equal(swapped.is_passive, ~mixed.is_passive)
    np.testing.assert_array_equal(first.values, np.hstack([probes(mixed), passive(mixed)]))
    expected = mixed.values.copy()
    for context, record in zip(*mixed.is_passive.nonzero(), strict=True):
        expected[context, record, mixed.outcome[context]] *= -1
    np.testing.assert_array_equal(mirrored.values, expected)


def test_conditions_do_not_stack_or_alter_their_input(mixed):
    before = mixed.values.copy()
    zeroed = under("zero", mixed)
    assert not passive(zeroed).any()
    np.testing.assert_array_equal(under("as_trained", zeroed).values, before)


def test_an_unknown_condition_lists_the_known_ones(mixed):
    with pytest.raises(EvtypeError, match=r"'erase'.*erase_obs"):
        under("erase", mixed)
