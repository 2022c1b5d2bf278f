"""The partial-graph network that reads hints, and the check on held-out rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.linear_model import BayesianRidge

import evtype
from evtype.effects import PartialGraph
from evtype.effects.partial_graph.bars import BarLaw, joined
from evtype.effects.partial_graph.hints import HINTS, _stack, fit_hints
from evtype.effects.partial_graph.knowledge import read_knowledge
from evtype.effects.partial_graph.mixture import Mixture
from evtype.effects.partial_graph.network import GraphConfig
from evtype.effects.partial_graph.regression import regress
from evtype.effects.partial_graph.stacked import new_network
from evtype.effects.partial_graph.tasks import TaskConfig, TaskStream
from tests.helpers import rearranged

CURVED = evtype.Prior(study=0.7, curved=1)


def test_a_mixture_against_torchs_own():
    generator = torch.Generator().manual_seed(0)
    logits, mean, log_sd = torch.randn(3, 4, 5, generator=generator, dtype=torch.float64)
    law = BarLaw(Mixture(logits.log_softmax(-1), mean, log_sd.exp()), 10, 3)
    kinds, y = torch.distributions, np.array([-5.0, 9, 11, 30])
    parts = kinds.Normal(10 + 3 * mean, 3 * log_sd.exp())
    theirs = kinds.MixtureSameFamily(kinds.Categorical(logits=logits), parts)
    assert law.logpdf(y) == pytest.approx(theirs.log_prob(torch.tensor(y)).numpy())
    assert law.cdf(y) == pytest.approx(theirs.cdf(torch.tensor(y)).numpy())
    assert law.mean() == pytest.approx(theirs.mean.numpy())
    assert law.std() == pytest.approx(theirs.stddev.numpy())
    assert law.cdf(law.ppf(0.03)) == pytest.approx([0.03] * 4)
    assert (law.ppf(0) == -np.inf).all() and (law.ppf(1) == np.inf).all()
    assert replace(law, bars=joined([law.bars]).mixed()).cdf(9) == pytest.approx(law.cdf(9).mean())


def test_one_group_is_scikit_learns_bayesian_ridge_and_rows_are_left_out_exactly():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 12))
    y = 2 + x @ rng.normal(0, 0.2, 12) + rng.normal(size=80)
    fit = regress([x[None, :, None]], y[None], rounds=40)
    assert fit.weights[0] == pytest.approx(BayesianRidge().fit(x, y).coef_, abs=3e-3)

    penalty = np.linalg.inv(fit.inverse[0]) - 80 * np.cov(x.T, ddof=0)
    rest = x[1:] - x[1:].mean(0)
    weights = np.linalg.solve(rest.T @ rest + penalty, rest.T @ y[1:])
    missed = y[0] - y[1:].mean() - (x[0] - x[1:].mean(0)) @ weights
    assert fit.left_out[0, 0] == pytest.approx(missed)


def test_the_stack_is_as_good_as_a_general_solvers():
    rng, n = np.random.default_rng(0), len(HINTS)
    errors = rng.normal(size=(200, 1)) + rng.normal(size=(200, n)) * rng.uniform(0.2, 2, n)
    (shares,) = _stack(errors[None])

    def loss(shares):
        return np.mean((errors @ shares) ** 2)

    whole = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    best = optimize.minimize(loss, np.ones(n) / n, bounds=[(0, 1)] * n, constraints=whole)
    assert shares.min() >= 0 and shares.sum() == pytest.approx(1)
    assert loss(shares) == pytest.approx(best.fun, rel=2e-3)


def stack_at(said, columns, queries, masked):
    names = ["t", "y", "a", "b"][: len(columns)]
    knowledge, context = read_knowledge(said, names)[None], np.stack(columns, 1)[None]
    return fit_hints(context, knowledge, np.array([masked])).predict(np.array([queries]))[0][
        0, :, -1
    ]


def test_with_covariates_hidden_the_hints_adjust_for_a_confounder_and_not_for_a_mediator():
    a, *noise = np.random.default_rng(0).normal(size=(4, 2000))
    t = 0.8 * a + 0.6 * noise[0]
    b = t + 0.5 * noise[1]
    y = 0.5 * b - 2 * a + 0.2 * noise[2]
    found = stack_at("a -> t -> b -> y", [t, y, a, b], [[0, 9, 9, 9], [1, 9, 9, 9]], masked=True)
    assert np.diff(found)[0] == pytest.approx(0.5, abs=0.1)  # Against −1.1, or 0.


def test_a_consequence_of_the_treatment_says_nothing_of_an_outcome_that_comes_first():
    y, *noise = np.random.default_rng(0).normal(size=(3, 2000))
    t = y + 0.3 * noise[0]
    a = t + 0.3 * noise[1]
    found = stack_at("y -> t -> a", [t, y, a], [[-2, 0, -2], [2, 0, 2]], masked=False)
    assert found == pytest.approx([0, 0], abs=0.15)


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_any_task_of_the_prior_gets_a_proper_law(step):
    config = TaskConfig(rows=(8, 40), queries=4)
    tasks = TaskStream(prior=CURVED.replace(nodes=(2, 6)), config=config, n_tasks=4).at(step)
    law = new_network(GraphConfig(reads="hints", width=4, layers=1))(tasks)
    assert law.log_mass.exp().sum(-1).detach().numpy() == pytest.approx(1, abs=1e-5)
    assert law.mean.isfinite().all() and law.sd.isfinite().all() and (law.sd > 0).all()


def test_a_prediction_depends_on_no_order_no_answer_and_no_other_query_or_task():
    config = TaskConfig(rows=(150, 150), queries=8)
    tasks = TaskStream(prior=CURVED.replace(nodes=(5, 5)), config=config, n_tasks=6).at(0)
    model = evtype.open_run("partial_graph").model()
    same = rearranged(tasks)
    assert len(set(tasks.masked[1:])) == 2
    for found, expected in zip(model(same[1:]).moments(), model(tasks).moments(), strict=True):
        torch.testing.assert_close(found, expected[1:, :3], atol=2e-3, rtol=0)


def test_the_shipped_run_follows_a_valley_in_a_confounded_dose_with_or_without_the_confounder():
    a, noise, other = np.random.default_rng(0).normal(size=(3, 500))
    t, doses = 0.7 * (a + noise), np.linspace(-1.5, 1.5, 7)
    model = PartialGraph("no confounding").fit(t**2 - 2 * a + 0.5 * other, t, X=a)
    for law in (model.law(T=doses), model.masked_law(T=doses)):
        missed = law.mean() - doses**2 + 2 * a.mean()
        assert np.mean(missed**2) ** 0.5 < 0.25 * np.std(doses**2)
    inside = model.law(a, T=t).cdf(t**2 - 2 * a + 0.5 * np.roll(other, 1))
    assert stats.kstest(inside, "uniform").statistic < 0.08


def test_the_shipped_run_gets_the_sign_of_a_trap_with_the_confounder_hidden():
    a, noise, other = np.random.default_rng(0).normal(size=(3, 200))
    t = 1.5 * np.tanh(a) + 0.4 * noise
    y = 0.6 * t - 3 * np.tanh(a) + 0.3 * other
    law = PartialGraph("no confounding", check=False).fit(y, t, X=a).masked_law(T=[-1, 1])
    assert np.corrcoef(t, y)[0, 1] < -0.7 and np.diff(law.mean())[0] == pytest.approx(1.2, abs=0.6)


def boxed(n=1500):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(n, 3)), rng.random(n) < 0.5
    return 4 * t * (x > -0.3).all(1) + 0.3 * rng.normal(size=n), t, x


def test_a_table_that_trees_fit_far_better_is_refused_unless_the_check_is_off():
    y, t, x = boxed()
    with pytest.raises(evtype.EvtypeError, match=r"predicts this table poorly.*--method auto"):
        PartialGraph("no confounding").fit(y, t, X=x, inference=None)
    unchecked = PartialGraph("no confounding", check=False).fit(y, t, X=x, inference=None)
    assert unchecked.fitted_.notes == ()


def test_a_released_run_still_answers_such_a_table_and_says_so():
    y, t, x = boxed(300)
    run = Path(__file__).parent.parent / "released/partial_graph"
    model = PartialGraph(run=run).fit(y + 3 * x[:, 0] ** 2, t, X=x[:, :2], inference=None)
    assert (
        "predicts this table poorly" in model.fitted_.notes[0]
        and np.isfinite(model.effect(x[:, :2])).all()
    )


def test_the_printed_average_says_whose_it_is_and_the_check_reports_the_noise():
    a, noise, coin = np.random.default_rng(0).normal(size=(3, 400))
    table = pd.DataFrame({"a": a, "t": coin > 0, "y": 10 * (a + (coin > 0) + noise)})
    roles = {"treatment": "t", "outcome": "y", "covariates": "a"}
    found = evtype.effect(table, **roles, method="partial-graph", knowledge="no confounding")
    assert "from the default method and not from this model" in str(found)
    (note,) = (note for note in found.notes if "held-out" in note)
    sizes = [float(word.rstrip(".,")) for word in note.split() if word[0].isdigit()]
    assert sizes == pytest.approx([10 * noise.std()] * 2, rel=0.05)


def test_a_setting_of_the_other_network_is_refused(tmp_path):
    with pytest.raises(evtype.EvtypeError, match=r"model\.bars would do nothing"):
        evtype.train(tmp_path, preset="partial_graph_stacked", settings={"model.bars": 8})
