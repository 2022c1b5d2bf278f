import numpy as np
import pytest

from evtype import stats


@pytest.mark.parametrize(("count", "p"), [(29, 4.7e-18), (19, 2.6e-8), (4, 0.67)])
def test_the_binomial_test_gives_the_published_values(count, p):
    assert stats.above_floor(count, 50, 0.09) == pytest.approx(p, rel=0.02)


def test_the_bootstrap_interval_of_a_mean_is_near_the_normal_one():
    values = np.random.default_rng(0).normal(3, 2, 400)
    half = 1.96 * values.std() / 20
    assert stats.mean(values) == pytest.approx(values.mean() + np.array([0, -half, half]), abs=0.02)


def test_a_ratio_is_resampled_in_pairs():
    bottom = np.random.default_rng(0).uniform(1, 9, 30)
    assert stats.ratio_of_means(2 * bottom, bottom) == pytest.approx((2, 2, 2))


def test_a_permutation_p_is_never_zero():
    assert stats.permutation_p(5, [1, 2, 3]) == 0.25
    assert stats.permutation_p(2, [1, 2, 3]) == 0.75
