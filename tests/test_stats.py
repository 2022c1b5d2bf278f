import numpy as np
import pytest
from scipy import stats as scipy_stats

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


@pytest.mark.parametrize(("a", "b", "p"), [(35, 1, 1.1e-9), (25, 2, 5.7e-6), (14, 3, 1.3e-2)])
def test_mcnemar_gives_the_published_values(a, b, p):
    assert stats.mcnemar(a, b) == stats.mcnemar(b, a) == pytest.approx(p, rel=0.03)


def test_fisher_gives_the_published_value():
    assert stats.fisher(14, 44, 3, 50) == pytest.approx(1.2e-3, rel=0.04)


def test_overlap_by_counting():
    # Of the 10 pairs among 5 worlds, 1 equals a given pair and 7 meet it.
    assert [stats.overlap_p(shared, 2, 2, 5) for shared in (2, 1)] == pytest.approx([0.1, 0.7])


def test_correlations_match_scipy_and_the_partial_formula():
    rng = np.random.default_rng(0)
    z = rng.normal(size=60)
    x, y = z + rng.normal(size=(2, 60))
    (estimate, p), expected = stats.pearson(x, y), scipy_stats.pearsonr(x, y)
    assert (*estimate, p) == pytest.approx(
        (expected.statistic, *expected.confidence_interval(), expected.pvalue)
    )
    estimate, p = stats.spearman(x, y)
    assert (estimate.value, p) == pytest.approx(tuple(scipy_stats.spearmanr(x, y)))
    (_, xy, xz), (_, _, yz), _ = np.corrcoef([x, y, z])
    assert stats.pearson(x, y, z)[0].value == pytest.approx(
        (xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2))
    )


def test_a_lines_intervals_are_near_the_normal_ones():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    y = 0.7 * x + 0.2 + rng.normal(size=500)
    (gain, offset), fit = stats.line(x, y), scipy_stats.linregress(x, y)
    assert (gain.value, offset.value) == pytest.approx((fit.slope, fit.intercept))
    assert gain.high - gain.low == pytest.approx(3.92 * fit.stderr, rel=0.15)
    assert offset.high - offset.low == pytest.approx(3.92 * fit.intercept_stderr, rel=0.15)
