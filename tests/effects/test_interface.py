import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from evtype import EvtypeError
from evtype.effects import ABHTE, Baseline, DiscoCATE, DiscoSCM, PartialGraph
from evtype.runs.checkpoint import load_checkpoint, save_checkpoint

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(40, 9, 120), "town": RNG.choice(["Bern", "Oslo", "Lima"], 120)})
T = RNG.integers(2, size=120)
Y = X["age"].to_numpy() / 9 + 3 * T * (X["town"] == "Oslo").to_numpy() + RNG.normal(0, 0.2, 120)
QUICK = {"members": 1, "penalties": 1.0, "steps": 20}


def fit(y=Y, t=T, x=X, **settings):
    return ABHTE(**QUICK | settings).fit(y, t, X=x, inference=None)


def test_text_covariates_are_encoded_and_matched_by_name():
    model = fit(steps=300)
    by_town = pd.Series(model.effect(X)).groupby(X["town"]).mean()
    assert by_town.to_dict() == pytest.approx({"Bern": 0, "Lima": 0, "Oslo": 3}, abs=0.4)
    untidy = X.assign(town=" " + X["town"].str.upper(), more=1)[["town", "more", "age"]]
    assert np.array_equal(model.effect(untidy), model.effect(X))
    with pytest.raises(EvtypeError, match="no column 'town'"):
        model.effect(X[["age"]])


def test_columns_and_flat_arrays_agree():
    flat = fit(x=X["age"].to_numpy()).effect(X["age"].to_numpy())
    assert np.array_equal(fit(Y[:, None], T[:, None], X[["age"]]).effect(X), flat)
    assert flat.shape == (120,)


@pytest.mark.parametrize(
    "labels", [(1, 2), (False, True), ("no", "Yes"), ("0", "1"), ("FALSE", "TRUE")]
)
def test_every_coding_of_the_treatment_gives_the_same_effect(labels):
    model = fit(t=np.array(labels)[T])
    assert np.array_equal(model.effect(X), fit().effect(X))
    assert np.array_equal(model.effect(X, T0=labels[1], T1=labels[0]), -model.effect(X))


def test_a_constant_column_changes_nothing():
    wider = X.assign(site="one", year=2020, empty=np.nan)
    assert np.array_equal(fit(x=wider).effect(wider), fit().effect(X))


def test_missing_values_are_counted():
    y, x = np.where(np.arange(120) < 7, np.nan, Y), X.assign(age=X["age"].mask(X.index >= 117))
    model = fit(y, x=x)
    assert np.array_equal(model.effect(x), fit(Y[7:], T[7:], x[7:]).effect(x))
    assert np.isfinite(model.effect(x)).all()
    assert (
        "7 rows have no value of 'Y'" in model.fitted_.notes[0]
        and "'age' is missing in 3" in model.fitted_.notes[1]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(t=np.ones(120)), "which has: 1"),
        (lambda: fit(control="placebo"), "'placebo' is not in column 'T', which has: 0, 1"),
        (lambda: fit(t=np.arange(120) % 3), "more than two arms"),
        (lambda: fit(t=np.arange(120) < 4), "Only 4 rows"),
        (lambda: fit(y=Y[:50]), r"\[50, 120\] rows"),
        (lambda: fit(y=pd.Series(Y)[::-1]), "different orders"),
        (lambda: fit(y=X["town"]), "must be numbers"),
        (lambda: fit(y=0 * Y), "never varies"),
        (lambda: fit(belief="laplace"), "Unknown belief"),
        (lambda: fit(rank=0), "rank = 0"),
        (lambda: fit().ate_interval(), 'inference="auto"'),
        (lambda: ABHTE().effect(X), "not fitted"),
    ],
)
def test_bad_input_gets_a_message(call, message):
    with pytest.raises(EvtypeError, match=message):
        call()


def test_a_binary_or_piled_outcome_gets_a_gaussian_belief():
    assert [fit(y).fitted_.kind for y in (Y, Y > 5, Y.clip(4.5))] == [
        "cauchy",
        "gaussian",
        "gaussian",
    ]


@pytest.mark.parametrize(
    "model",
    [
        ABHTE("gaussian", 2, **QUICK),
        Baseline("cfr_mmd", **QUICK),
        DiscoCATE(**QUICK),
        PartialGraph(["town -> T"]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_clone_save_and_load(model, tmp_path):
    fitted = clone(model).fit(Y, T, X=X)
    assert clone(fitted).get_params() == model.get_params() and not hasattr(
        clone(fitted), "fitted_"
    )
    fitted.save(tmp_path / "m")
    loaded = type(model).load(tmp_path / "m")
    assert loaded.effect(X) == pytest.approx(fitted.effect(X), abs=1e-5)
    assert loaded.ate(X) == pytest.approx(fitted.effect(X).mean())
    assert loaded.ate_interval() == fitted.ate_interval()
    assert np.mean(loaded.ate_interval()) == pytest.approx(loaded.ate())
    assert np.mean(loaded.ate_interval(T0=1, T1=0)) == pytest.approx(loaded.ate(T0=1, T1=0))
    for rows in (X, X[:9]):
        with pytest.raises(EvtypeError, match="mean of predictions"):
            loaded.ate_interval(rows)


def test_files_of_other_kinds_are_neither_loaded_nor_replaced(tmp_path):
    (tmp_path / "p").write_bytes(pickle.dumps({"a": 1}))
    with pytest.raises(EvtypeError, match="not a whole file"):
        ABHTE.load(tmp_path / "p")
    model = DiscoSCM(**QUICK).fit(Y, X=X)
    with pytest.raises(EvtypeError, match="not an earlier result"):
        model.save(tmp_path / "p")
    model.save(tmp_path / "d")
    assert np.array_equal(
        DiscoSCM.load(tmp_path / "d").abduct(X).law().median(), model.abduct(X).law().median()
    )
    with pytest.raises(EvtypeError, match="holds a DiscoSCM"):
        ABHTE.load(tmp_path / "d")


def test_a_file_whose_parts_do_not_fit_together_is_refused_on_loading(tmp_path):
    fit().save(path := tmp_path / "m")
    tensors, notes = load_checkpoint(path)
    for parts in [
        (tensors, notes | {"parameters": {"newer": 1}}),
        (dict([*tensors.items()][1:]), notes),
    ]:
        save_checkpoint(path, *parts)
        with pytest.raises(EvtypeError, match="as this version of evtype saves one"):
            ABHTE.load(path)
