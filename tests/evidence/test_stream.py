import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evtype import Declared, EvidenceConfig, Family
from evtype.evidence import MixConfig, SampleConfig, Stream

# Setting either of x and y leaves the other's mean at 0; seeing it at v moves that to v / 2.
CONFOUNDED = Declared(
    equations={"z": "noise", "x": "z + noise", "y": "z + noise"},
    cause="x",
    outcome="y",
    hidden=("z",),
)


def stream(worlds=CONFOUNDED, alpha=1.0, seed=0, n_contexts=2000, n_draws=3):
    evidence = EvidenceConfig(alpha=alpha)
    return Stream(
        n_steps=1,
        mix=MixConfig(),
        worlds=worlds,
        evidence=evidence,
        resolution=0.5,
        seed=seed,
        n_worlds=n_contexts,
        samples=SampleConfig(draws=n_draws),
    )


def test_alpha_mixes_two_kinds_of_query_whose_labels_are_unbiased_even_with_few_draws():
    samples = stream(alpha=0.25).at(0)
    seen, x = samples.queries.seen, samples.queries.value
    label = (samples.answers * samples.weights).sum(-1)
    assert seen.mean() == pytest.approx(0.75, abs=0.02)
    assert np.polyfit(x[seen], label[seen], 1)[0] == pytest.approx(0.5, abs=0.02)
    assert np.polyfit(x[~seen], label[~seen], 1)[0] == pytest.approx(0, abs=0.03)


@given(st.integers(0, 2**63 - 1), st.integers(0, 10**9), st.floats(0, 1))
def test_a_batch_depends_on_its_seed_and_step_alone(seed, step, alpha):
    one = stream(Family(kind="opposed", variables=(2, 4), rho=(0, 1)), alpha, seed, n_contexts=4)
    first, other, again = one.at(step), one.at(step + 1), one.at(step)
    np.testing.assert_array_equal(first.answers, again.answers)
    assert not np.array_equal(first.answers, other.answers)
    assert (first.queries.outcome != first.evidence.cause[:, None]).all()
    np.testing.assert_allclose(first.weights.sum(-1), 1)
