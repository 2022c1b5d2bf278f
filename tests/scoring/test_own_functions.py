"""Readers and edits that users write themselves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import evtype
from evtype import Battery, EvtypeError, LeastSquares, score_readers

BATTERY, POOLED = Battery(n_worlds=5), LeastSquares("pooled")


def zero_in_place(evidence):
    evidence.values[evidence.is_passive] = 0
    return evidence


def test_an_edit_made_in_place_reaches_no_other_condition():
    mine = score_readers({"": POOLED}, BATTERY, ["as_trained", zero_in_place])
    built_in = score_readers({"": POOLED}, BATTERY, ["as_trained", "zero"])
    assert mine["slope"].tolist() == built_in["slope"].tolist()
    assert mine["condition"].iloc[-1] == "zero_in_place"


def test_a_reader_that_works_in_place_reaches_no_other_reader():
    def careless(evidence, queries):
        zero_in_place(evidence)
        return np.negative(queries.value, out=queries.value)

    both = score_readers({"careless": careless, "": POOLED}, BATTERY)
    pd.testing.assert_frame_equal(
        both[5:].reset_index(drop=True), score_readers({"": POOLED}, BATTERY)
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda e: None, "returned NoneType"),
        (lambda e: e.values, "returned ndarray"),
        (lambda e: replace(e, values=e.values[:, :3]), "pick records with `reorder`"),
        (lambda e: e[:1], "Keep all 40 contexts"),
        (lambda e: replace(e, values=e.values * np.nan), "not finite"),
    ],
)
def test_a_faulty_edit_is_told_its_fault(edit, message):
    with pytest.raises(EvtypeError, match=message):
        score_readers({"": POOLED}, BATTERY, edit)


def test_an_infinite_answer_is_no_answer():
    table = score_readers({"": lambda _, queries: queries.value + np.inf}, BATTERY)
    assert set(table["verdict"]) == {"unparsed"}
    with pytest.raises(EvtypeError, match="functions by name"):
        score_readers(POOLED, BATTERY)


def test_an_own_edit_serves_as_a_donor_and_one_value_needs_no_list():
    options = {"hooks": "z", "layers": 1, "heads": 0, "n_worlds": 24}
    mine = evtype.patch("obs_probe", donor=zero_in_place, **options).set_index("world")
    built_in = evtype.patch("obs_probe", **options).set_index("world")
    assert mine["release"][built_in.index].tolist() == built_in["release"].tolist()
    assert built_in[["hook", "layer", "head"]].drop_duplicates().to_numpy().tolist() == [
        ["z", 1, 0]
    ]


def test_settings_built_directly_give_the_usual_message():
    with pytest.raises(EvtypeError, match=r"^rho = 2 is not allowed"):
        evtype.Family(rho=2)
    with pytest.raises(EvtypeError, match=r"^worlds.rho = 2 is not allowed"):
        Battery(worlds={"rho": 2})
