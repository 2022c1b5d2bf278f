"""The default estimator, on tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import expit
from sklearn.base import clone

import evtype
from evtype import EvtypeError
from evtype.effects import ABHTE, Stack, effect_error
from evtype.effects.checks import unmatched
from evtype.effects.default import crossfit, fusion, ridge
from evtype.effects.estimator import TableWarning
from evtype.effects.sample import as_sample
from experiments.effects import kinds

N = 1500  # The shortest table that is split only once, which is quickest.


def fit(study, **more):
    return Stack().fit(study.Y, study.T, X=study.X, **more)


def report(covariates="all", **columns):
    options = columns.pop("options", {})
    roles = {"treatment": "t", "outcome": "y", "covariates": covariates}
    return evtype.effect(pd.DataFrame(columns), **roles, **options)


@pytest.fixture(scope="module")
def smooth():
    return (study := kinds.smooth(5, N)), fit(study)


def test_rows_beat_a_constant_and_average_to_the_average(smooth):
    study, model = smooth
    assert effect_error(model.effect(study.X), study)["pehe"] < 0.4 * study.effects.std()
    assert model.effect(study.X).mean() == pytest.approx(model.ate(), abs=1e-6)
    assert model.ate_interval(study.X) == model.ate_interval()
    assert model.ate_interval(T0=1, T1=0) == pytest.approx(-np.flip(model.ate_interval()))
    assert model.ate(study.X[:9]) == pytest.approx(model.effect(study.X[:9]).mean())
    with pytest.raises(EvtypeError, match="mean of predictions"):
        model.ate_interval(study.X[:9])
    assert model.scores_.p_constant < 1e-6


def test_threads_change_nothing_and_are_given_back(smooth, tmp_path, capfd):
    study, model = smooth
    torch.set_num_threads(2)
    try:
        again = clone(model).fit(study.Y, study.T, X=study.X)
        assert torch.get_num_threads() == 2 and not capfd.readouterr().out
    finally:
        torch.set_num_threads(1)
    again.save(tmp_path / "m")
    loaded = Stack.load(tmp_path / "m")
    assert loaded.effect(study.X) == pytest.approx(model.effect(study.X), abs=1e-6)
    assert loaded.ate_interval(study.X) == pytest.approx(model.ate_interval())


def test_econmls_scorer_and_tester_take_it(smooth):
    pytest.importorskip("econml", reason="EconML is in the benchmarks extra")
    from econml.score import RScorer
    from econml.validate import DRTester
    from sklearn.linear_model import LinearRegression, LogisticRegression

    (train, model), test = smooth, kinds.smooth(6, N)
    y, t = LinearRegression(), LogisticRegression()
    scorer = RScorer(model_y=y, model_t=t, discrete_treatment=True, random_state=0)
    assert scorer.fit(test.Y, test.T, X=test.X).score(model) > 0.05
    tester = DRTester(model_regression=y, model_propensity=t, cate=model)
    tester.fit_nuisance(test.X, test.T.astype(int), test.Y, train.X, train.T.astype(int), train.Y)
    assert tester.evaluate_blp(test.X, train.X).params[0] == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("kind", [kinds.interaction, kinds.sites, kinds.binary, kinds.zero_heavy])
def test_each_hard_kind_gets_the_right_average_and_outcomes_in_range(kind):
    model = fit(study := kind(7, N))
    low, high = model.ate_interval(study.X, alpha=0.01)
    assert low < study.effects.mean() < high
    assert model.effect(study.X).mean() == pytest.approx(model.ate(), rel=1e-3)
    if study.Y.min() == 0:
        assert 0 <= model.outcomes(study.X).min() <= model.outcomes(study.X).max() <= study.Y.max()
    else:
        assert high - low < 0.45 and model.scores_.p_constant > 0.01


def test_a_rare_arm_that_is_far_from_most_rows_is_still_balanced():
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    t = rng.random(N) < expit(2.5 * x - 4.5)
    found = report(x=x, t=t, y=x + t * x + rng.normal(size=N), options={"target": "treated"})
    before, after = found.balance[["before", "after"]].iloc[0]
    assert before > 1.5 and abs(after) < 0.25
    assert found.estimator.ate() == pytest.approx(x[t].mean(), abs=0.4)
    assert found.rows["effect"][t].mean() == pytest.approx(found.estimator.ate())
    assert before == pytest.approx(
        (x[t].mean() - x[~t].mean()) / np.sqrt((x[t].var() + x[~t].var()) / 2)
    )


def test_w_is_adjusted_for_and_a_long_table_is_predicted_in_parts(monkeypatch):
    monkeypatch.setattr(crossfit, "MAX_TRAINED", N)
    monkeypatch.setattr(crossfit, "ROWS_AT_ONCE", 500)
    rng, steps = np.random.default_rng(0), []
    x, w, noise = rng.normal(size=(3, 2 * N))
    t = rng.random(2 * N) < expit(w)
    y = 2 * w + t * (1 + x + w) + noise
    model = Stack().fit(y, t, X=x, W=w, progress=lambda *step: steps.append(step))
    assert model.effect([-1, 0, 1]) == pytest.approx([0, 1, 2], abs=0.25)
    assert ("predicting", 6, 6) in steps and steps[-1] == ("fitting", 3, 3)
    with pytest.raises(EvtypeError, match="Only the default"):
        ABHTE().fit(y, t, X=x, W=w)


def test_a_dose_gets_a_curve_with_a_band(tmp_path):
    study, truth = kinds.dose(0, N)
    options = {"plot": tmp_path / "p.svg"}
    found = report(**pd.DataFrame(study.X).add_prefix("x"), t=study.T, y=study.Y, options=options)
    curve, model = found.curve, found.estimator
    assert (abs(curve["outcome"] - truth(curve["dose"])) < 3.5 * curve["standard_error"]).all()
    assert (curve["high"] - curve["low"]).max() < 0.8
    assert model.ate(T0=3, T1=6) == pytest.approx(truth(6) - truth(3), abs=0.3)
    assert model.effect(study.X, T0=3, T1=6).mean() == pytest.approx(model.ate(T0=3, T1=6), 1e-4)
    assert "Response to the dose" in (tmp_path / "p.svg").read_text() and not found.warnings()
    with pytest.raises(EvtypeError, match="fitted doses run from"):
        model.ate(T0=3, T1=60)


def test_several_arms_and_subgroups(tmp_path):
    rng = np.random.default_rng(0)
    ward = rng.choice(["<b>a", "b"], N)
    arm = np.where(rng.random(N) < 0.5, ward == "b", rng.integers(3, size=N))
    y = 3 * (ward == "b") + np.array([0, 1, -2])[arm] * (1 + (ward == "b")) + rng.normal(size=N)
    options = {"by": "ward", "out": tmp_path / "e.csv", "report": tmp_path / "e.html"}
    found = report(
        "none", ward=ward, t=np.array(["placebo", "=low", "high"])[arm], y=y, options=options
    )
    assert found.averages["effect"].tolist() == pytest.approx([1.5, -3], abs=0.25)
    assert found.subgroups["effect"].tolist() == pytest.approx([1, -2, 2, -4], abs=0.35)
    rows = pd.read_csv(tmp_path / "e.csv").groupby("arm")["effect"].mean()
    assert rows.to_dict() == pytest.approx(
        dict(zip(["'=low", "high"], found.averages["effect"], strict=True))
    )
    assert "&lt;b&gt;a" in (page := (tmp_path / "e.html").read_text()) and "<b>a" not in page
    assert found.estimator.ate(T0="=low", T1="high") == pytest.approx(rows["high"] - rows["'=low"])
    with pytest.raises(EvtypeError, match="choose T1 from: =low, high"):
        found.estimator.ate()


def test_clusters_give_the_t_test_of_their_means_and_weights_act_as_copies():
    rng = np.random.default_rng(0)
    school = np.repeat(range(30), 20)
    y, t = rng.normal(size=30)[school] + rng.normal(size=600), school % 2
    means = y.reshape(30, 20).mean(1)
    test = stats.ttest_ind(means[1::2], means[::2], equal_var=False)
    line = report("none", s=school, t=t, y=y, options={"cluster": "s"}).averages.iloc[0]
    assert line["effect"] / line["standard_error"] == pytest.approx(test.statistic)
    assert (line["low"], line["high"]) == pytest.approx(tuple(test.confidence_interval()))
    copies = rng.integers(4, size=600)
    weighted = report("none", w=copies / 7, t=t, y=y, options={"weights": "w"}).estimator
    copied = Stack().fit(y.repeat(copies), t.repeat(copies), groups=np.arange(600).repeat(copies))
    assert weighted.ate_interval() == pytest.approx(copied.ate_interval())


@pytest.mark.parametrize("bias", [0, 2])
def test_records_sharpen_a_trials_rows_and_cannot_move_its_interval(bias, tmp_path):
    study, is_trial = kinds.beside_records(1, lambda c: bias, None, 300, 1500)
    model = Stack(repeats=1).fit(study.Y, study.T, X=study.X, experimental=is_trial)
    found, (low, high) = model.fitted_.sources, model.ate_interval()
    assert low < 1 < high and low < model.ate() < high
    assert found["records"].value == pytest.approx(1 + bias, abs=0.3)
    assert (found["conflict"].p_value < 0.01) == bool(bias)
    model.save(tmp_path / "m")
    effects = Stack.load(tmp_path / "m").effect(study.X)
    assert effects[is_trial].mean() == pytest.approx(model.ate(), abs=1e-5)
    assert effect_error(effects, study)["pehe"] < (0.7 if bias else 0.4)


def test_records_that_have_only_controls():
    rng = np.random.default_rng(0)
    how, t = np.repeat(["lab", "survey"], [200, 800]), np.r_[np.arange(200) % 2, np.zeros(800)]
    y = t + 5 * (how == "survey") + rng.normal(size=1000)
    found = report("none", how=how, t=t, y=y, options={"experimental": "how", "marked": "Lab"})
    trial, records = y[t == 1].mean() - y[:200:2].mean(), y[t == 1].mean() - y[200:].mean()
    assert found.averages["effect"].tolist() == pytest.approx([trial, records, trial], abs=1e-3)
    assert found.p_conflict < 1e-9 and "they conflict" in str(found)


RNG = np.random.default_rng(0)
A, T = RNG.normal(size=200), np.arange(200) % 2
Y, Z = A + T + RNG.normal(size=200), np.arange(200) < 100


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"eur": (0.9 * Y).round(1)}, {}, "'eur' is y in other units"),
        ({"log": np.where(A > 1, np.nan, -np.exp(Y))}, {}, "'log' is y in other units"),
        ({"y": Y > 0, "said": np.where(Y > 0, "yes", "no")}, {}, "'said' is y in other units"),
        ({"a": np.where(A > 1, -999, A)}, {}, "--missing=-999"),
        ({"t": np.resize(list("abc"), 200)}, {}, "which arm is the control"),
        ({"t": np.arange(200) % 3}, {"target": "treated"}, "needs two arms"),
        ({"g": np.arange(200) % 8}, {"cluster": "g"}, "Only 4 clusters"),
        ({"w": A}, {"weights": "w"}, "numbers of 0 or more"),
        ({"e": np.ones(200)}, {"experimental": "e"}, "in the records"),
        ({"e": A > 0}, {"experimental": "e", "method": "tarnet"}, "no other method"),
        ({}, {"marked": "x"}, "give that too"),
        ({}, {"by": "t"}, "given twice"),
        ({}, {"categorical": "y"}, "take it out of --categorical"),
        ({}, {"missing": -999}, "changes nothing"),
        ({}, {"seed": -1}, "random_state"),
        ({}, {"seed": "0"}, "give a whole number"),
        ({"t": np.r_[1000, A[1:]]}, {}, "would distort the whole curve"),
        ({}, {"method": 1}, "Unknown method"),
        ({}, {"by": A > 0}, "takes names of columns"),
        ({"g": np.resize(list("abc"), 200)}, {"by": "g>1"}, "it has labels"),
        ({"g": np.arange(200) % 8, "h": np.arange(200) % 7}, {"by": "g,h"}, "56 subgroups"),
        ({"e": Z, "a": np.where(Z, A, np.nan)}, {"experimental": "e"}, "missing in every record"),
        ({"e": Z, "a": A + 100 * Z}, {"experimental": "e"}, "the two cannot be compared"),
        ({"e": Z, "g": np.where(Z, "f", "female")}, {"experimental": "e"}, "f in the trial, and"),
    ],
)
def test_refusals(columns, options, message):
    with pytest.raises(EvtypeError, match=message):
        report(**{"t": T, "y": Y} | columns, options=options)


def test_a_covariate_that_determines_the_treatment_is_named_and_new_labels_are_refused():
    x = pd.DataFrame({"age": T + RNG.random(200), "ward": pd.Categorical(np.arange(200) % 4)})
    x = x.assign(a=A, sex=np.where(A > 0, "f", "m"), zip=np.where(Y > 3, -999, 7))
    with pytest.warns(TableWarning) as caught:
        model = ABHTE(members=1, steps=2).fit(Y, T, X=x, inference=None)
    assert [str(each.message).split()[1] for each in caught] == ["'age'", "'ward'"]
    assert np.array_equal(model.effect(x.astype({"ward": float})), model.effect(x))
    for change in ({"ward": 7}, {"sex": "x"}, {"sex": 1}):
        with pytest.raises(EvtypeError, match="which no fitted row had"):
            model.effect(x.assign(**change))


def test_a_trial_beside_records_says_which_rows_each_figure_rests_on():
    smoker = np.where(Z, np.where(A > 0, "1.0", "0"), np.where(A > 0, "Y", "no"))
    options = {"experimental": "e", "by": "smoker,age>60"}
    found = report(t=T, y=Y, e=Z, smoker=smoker, age=np.arange(200) % 67, options=options)
    assert found.subgroups["group"].tolist()[:2] == [
        "smoker = no, age <= 60",
        "smoker = no, age > 60",
    ]
    counts = found.rows["subgroup"].value_counts()
    assert counts.to_dict() == dict(found.subgroups[["group", "rows"]].to_numpy())
    assert counts.sum() == 100 and np.array_equal(found.rows["in_trial"], Z)
    for words in ("50 trial rows and 50 records", "Subgroups in the trial", "is too small"):
        assert words in str(found)
    new = pd.DataFrame({"smoker": ["yes", "Y", 1], "age": 50})
    assert np.ptp(found.estimator.effect(new)) == 0


def test_a_trial_that_is_partly_unlike_the_records_gets_a_warning():
    sex = pd.DataFrame({"sex": np.where(A > 0, "m", np.where(Z, "f", "female"))})
    assert "have no record like them" in unmatched(sex, Z)[0]
    sample = as_sample(Y, T, None, experimental=Z)
    chance_of_record = np.where(np.arange(200) < 10, 0.02, 0.5)[:, None]
    assert fusion.overlap_warnings(sample, chance_of_record)[0].startswith("10% of the trial's")
    assert not fusion.overlap_warnings(sample, np.full((200, 1), 0.5))


def test_rounding_in_the_moments_does_not_stop_a_regression():
    gram = 1e9 * np.array([[1, 1.00005], [1.00005, 1]])
    assert np.linalg.eigvalsh(ridge._inverse(gram, np.ones(2))).min() > 0
