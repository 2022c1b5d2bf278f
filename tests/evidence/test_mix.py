from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from evtype.experiment.configure import configure
from evtype.worlds import simulate, step_draws
from evtype.worlds.switches import Switches


def stream(**mix):
    settings = {f"mix.{name}": value for name, value in mix.items()}
    return configure(settings={"training.batch": 400, "training.steps": 40, **settings}).stream()


def test_the_planted_pair_gets_its_share_of_queries():
    focused = replace(stream(pair=0.6, pair_queries=0.75), n_worlds=4000)
    worlds, samples = focused.worlds_at(0)[0], focused.at(0)
    on_pair = (samples.evidence.cause == worlds.cause)[:, None] & (
        samples.queries.outcome == worlds.outcome[:, None]
    )
    n = worlds.n_variables
    expected = 0.6 * (0.75 + 0.25 / (n - 1)) + 0.4 / n / (n - 1)
    assert on_pair.mean() == pytest.approx(expected, abs=0.02)


def test_numbers_of_records_vary_only_until_the_set_step():
    varied = replace(stream(passive=[0, 2], probes=[1, 3], vary_until=0.5), n_worlds=2)
    counts = [(e.n_passive, e.n_probes) for e in (varied.at(step).evidence for step in range(40))]
    assert set(counts[:20]) == {(0, 1), (0, 3), (2, 1), (2, 3)} and set(counts[20:]) == {(4, 2)}


@pytest.mark.parametrize("name", ["foreign", "scrambled"])
def test_spoiling_passive_records_spares_the_probes(name):
    before, after = stream().at(3).evidence.values, stream(**{name: 0.3}).at(3).evidence.values
    assert np.array_equal(before[:, 4:], after[:, 4:])
    assert (before != after).any((1, 2)).mean() == pytest.approx(0.3, abs=0.07)
    same_columns = np.array_equal(np.sort(before[:, :4], 1), np.sort(after[:, :4], 1))
    assert same_columns == (name == "scrambled")


def test_foreign_records_are_a_neighbours_passive_ones_also_in_shuffled_contexts():
    own, mixed = (
        configure(settings={"evidence.shuffle": True, "mix.foreign": share}).stream().at(0).evidence
        for share in (0, 1)
    )
    for context in range(len(own)):
        is_passive, neighbour = own.is_passive[context], own.values[context - 1]
        assert np.array_equal(
            mixed.values[context, is_passive], neighbour[own.is_passive[context - 1]]
        )
        assert np.array_equal(mixed.values[context, ~is_passive], own.values[context, ~is_passive])


def test_shuffling_keeps_each_record_with_its_kind():
    before, after = stream().at(0).evidence, stream(shuffled=1).at(0).evidence
    restored = after.reorder(after.record_id.argsort(1))
    assert not after.is_passive[:, 0].all()
    assert np.array_equal(restored.values, before.values)
    assert np.array_equal(restored.target, before.target)


def test_a_teacher_sets_the_mean_of_the_labels():
    taught = replace(stream(), teacher=lambda evidence, queries: 2 * queries.value).at(0)
    assert np.allclose(taught.mean_answers, 2 * taught.queries.value)


@given(st.integers(0, 1000), st.sampled_from([0.0, 1.0]))
def test_a_switch_follows_its_probit(seed, value):
    draws = step_draws(seed, 0, 1)
    world = Switches().sample(2, draws)
    nodes = simulate(world, draws.normal(2, 4000), world.cause[:, None], value)
    expected = norm.cdf(world.intercept[0, 1] + world.weight[0, 1, 0, 0] * value)
    assert nodes[0, 1].mean() == pytest.approx(expected, abs=0.035)


def test_binary_steps_hold_only_zeros_and_ones():
    samples = stream(binary=1).at(0)
    for numbers in (samples.evidence.values, samples.queries.value, samples.answers):
        assert set(numbers.flat) == {0, 1}


def test_the_share_of_queries_about_traps_follows_the_mix():
    traps = {"worlds.kind": "trap", "worlds.variables": 4}
    for pair in (0, 0.7):
        own = configure(settings={**traps, "mix.pair": pair, "training.batch": 4000}).stream()
        worlds, draws = own.worlds_at(0)
        cause, outcome = own.pairs(worlds, draws)
        counted = (cause == worlds.cause)[:, None] & (outcome == worlds.outcome[:, None])
        assert own.trap_shares(1) == pytest.approx((1, counted.mean()), abs=0.02)
