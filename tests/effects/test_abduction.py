import numpy as np
import pytest
import torch
from scipy import integrate, stats

from evtype import EvtypeError
from evtype.effects import (
    ABHTE,
    Baseline,
    DiscoCATE,
    DiscoSCM,
    Study,
    effect_error,
    trial_protocol,
)
from evtype.effects.abduction.abhte import BASELINES
from evtype.effects.abduction.baselines import mmd
from evtype.effects.abduction.disco import MODELS
from evtype.effects.abduction.fitting import Recipe
from evtype.effects.abduction.laws import POWER, CauchyMixture, divergence, frozen, nll
from evtype.effects.abduction.network import Abduction
from evtype.effects.synthetic import smooth_study
from experiments.effects.studies import SWEEP, corrupt, disco_study, factual_fit

QUICK = {"members": 1, "penalties": 1.0, "steps": 300}
N = 200_000


def random_model(belief):
    model = Recipe(members=1).network(lambda trunk: Abduction(trunk, belief, 3), 2)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(std=0.4, generator=generator)
    return model, torch.tensor([[[0.3, -1.0]]])


@pytest.mark.parametrize("belief", ["cauchy", "gaussian", "point"])
def test_the_closed_forms_agree_with_monte_carlo(belief):
    model, x = random_model(belief)
    rng = np.random.default_rng(0)
    draw = rng.standard_normal if belief == "gaussian" else rng.standard_cauchy
    location, scale = (part.numpy().ravel() for part in model.abduct(x))
    tokens, noises = location + scale * draw((2, N, 3)), draw((2, N))
    arms = [torch.full((1, 1, 1), t) for t in (0.0, 1.0)]

    def outcome(t, token, noise):
        offset, loading, sigma = (part.numpy().squeeze() for part in model.mechanism(arms[t]))
        return offset + tokens[token] @ loading + sigma * noises[noise]

    def agrees(samples, m, s):
        return stats.kstest(samples, frozen(model.family, float(m), float(s)).cdf).statistic < 0.005

    assert agrees(outcome(0, 0, 0), *model(x, arms[0])) and agrees(
        outcome(1, 0, 0), *model(x, arms[1])
    )
    effect = model(x, arms[1])[0] - model(x, arms[0])[0]
    power = POWER[model.family]
    for which, scale in {
        (0, 0): model.effect_scale(x, "shared_noise"),
        (0, 1): model.effect_scale(x, "independent_noise"),
        (1, 1): sum(model(x, arm)[1] ** power for arm in arms) ** (1 / power),
    }.items():
        assert agrees(outcome(1, *which) - outcome(0, 0, 0), effect, scale)


@pytest.mark.parametrize("family", ["cauchy", "gaussian"])
def test_likelihood_and_divergence_against_scipy(family):
    one, other = frozen(family, 0.3, 0.7), frozen(family, -1.0, 1.6)
    assert float(nll(family, torch.tensor(1.7), torch.tensor(0.7))) == pytest.approx(-one.logpdf(2))
    exact = integrate.quad(
        lambda y: one.pdf(y) * (one.logpdf(y) - other.logpdf(y)), -np.inf, np.inf
    )[0]
    assert float(divergence(family, *torch.tensor([0.3, 0.7, -1, 1.6]))) == pytest.approx(
        exact, 1e-4
    )


def test_a_mixtures_quantiles_invert_its_distribution():
    experts = frozen("cauchy", np.array([[-3.0, 0], [2, 1]]), np.array([[0.5, 1], [1, 2]]))
    law = CauchyMixture(np.array([[0.3, 0.9], [0.7, 0.1]]), experts)
    assert law.cdf(law.ppf(0.2)) == pytest.approx([0.2, 0.2])


def test_mmd_against_a_loop():
    points, treated = (
        torch.randn(1, 6, 3, generator=torch.Generator().manual_seed(0)),
        [0, 1, 1, 0, 0, 0],
    )
    a, b = ([p for p, t in zip(points[0], treated, strict=True) if t == arm] for arm in (0, 1))

    def near(some, others):
        return np.mean([float(torch.exp(-((p - q) ** 2).mean())) for p in some for q in others])

    expected = near(a, a) + near(b, b) - 2 * near(a, b)
    assert float(mmd(points, torch.tensor([treated]).float())) == pytest.approx(expected, 1e-4)


@pytest.fixture(scope="module")
def studies():
    return smooth_study(0, 1500, "observed", "gaussian", p=5), smooth_study(1, 500, p=5)


@pytest.mark.parametrize(
    "model",
    [ABHTE("point"), ABHTE("cauchy", rank=2), DiscoCATE(), *map(Baseline, BASELINES)],
    ids=str,
)
def test_each_estimator_beats_a_constant_effect(model, studies):
    train, test = studies
    fitted = model.set_params(**QUICK).fit(train.Y, train.T, X=train.X, inference=None)
    assert effect_error(fitted.effect(test.X), test)["pehe"] < 0.75 * test.effects.std()


def test_a_fitted_models_laws(studies):
    train, test = studies
    model = ABHTE("gaussian", **QUICK).fit(train.Y, train.T, X=train.X, inference=None)
    assert factual_fit(model.law(train.X, T=train.T), train.Y)["coverage"] == pytest.approx(
        0.9, abs=0.03
    )
    low, high = (model.quantile(test.X, T=t, p=0.5) for t in (0, 1))
    assert high - low == pytest.approx(model.effect(test.X))
    scale = model.effect_scale(test.X, coupling="independent_noise")
    benefit = model.benefit_probability(test.X, coupling="independent_noise")
    assert benefit == pytest.approx(stats.norm.cdf(model.effect(test.X) / scale))
    with pytest.raises(EvtypeError, match="name a coupling"):
        model.benefit_probability(test.X)


def test_cauchy_shrugs_off_outliers_and_hidden_confounding_defeats_it(studies):
    def error(belief, study):
        model = ABHTE(belief, **QUICK).fit(study.Y, study.T, X=study.X, inference=None)
        return effect_error(model.effect(studies[1].X), studies[1])["medae"]

    spoiled = corrupt(smooth_study(2, 2000, p=5), "outlier", 0.4, 2)
    assert error("cauchy", spoiled) < error("gaussian", spoiled) / 2
    assert error("cauchy", smooth_study(2, 1000, "hidden", p=5)) > 1


def test_tables_fitted_together_equal_each_alone():
    tables = [smooth_study(s, n, p=p).table for s, n, p in [(0, 200, 5), (1, 150, 7)]]
    model = ABHTE(members=2, steps=25)
    for together, (y, t, x) in zip(model.fit_each(tables, None), tables, strict=True):
        alone = model.fit(y, t, X=x, inference=None)
        assert together.effect(x) == pytest.approx(alone.effect(x), abs=1e-3)


def test_without_covariates_the_average_is_welchs():
    study = smooth_study(0, 300, noise="gaussian")
    welch = stats.ttest_ind(study.Y[study.T == 1], study.Y[study.T == 0], equal_var=False)
    model = ABHTE(steps=2).fit(study.Y, study.T)
    assert model.ate_interval() == pytest.approx(tuple(welch.confidence_interval()), abs=0.003)


@pytest.mark.parametrize("name", MODELS)
def test_disco_models_learn_the_factual_law_and_sweep_one_unit(name):
    (train, _), (test, sealed) = (disco_study("no_heterogeneity", 0, 1000, part) for part in (0, 1))
    units = DiscoSCM(name, **QUICK).fit(train.Y, X=train.X).abduct(test.X)
    assert np.median(np.abs(units.law().median() - test.Y)) < 0.5 * np.median(
        np.abs(test.Y - np.median(test.Y))
    )
    curves = units.curve("X0", SWEEP)
    assert curves.shape == (1000, 21) and np.isfinite(sealed.error(curves))
    assert curves[:, 0] == pytest.approx(
        units.law(np.c_[np.full(1000, -2), test.X[:, 1:]]).median()
    )
    if name in ("cauchy", "gaussian", "point"):  # A fixed belief makes the response a line.
        assert np.abs(np.diff(curves, 2)).max() < 1e-3


def test_a_trial_has_no_effect_error_but_has_a_policy_value():
    study = smooth_study(0, 1000, noise="gaussian", p=5)
    with pytest.raises(EvtypeError, match="no effect error"):
        effect_error(study.effects, Study(study.Y, study.T, study.X, "trial"))
    y = study.Y - 1.5 * study.T  # Most are now harmed, so that sparing them gains.
    row = trial_protocol(y, study.T, study.X, models={"m": Baseline(**QUICK)}).iloc[0]
    assert row["itt"] == pytest.approx(y[study.T == 1].mean() - y[study.T == 0].mean())
    assert row["policy_gain"] > 0.05 and row["share_treated"] < 0.5 and np.isnan(row["nll"])
