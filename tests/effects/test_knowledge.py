from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evtype import EvtypeError
from evtype.effects.partial_graph.ancestry import NO, UNKNOWN, YES, reachable
from evtype.effects.partial_graph.knowledge import read_knowledge

NAMES = ["t", "y", "age", "Home Town"]
PAIRS = list(permutations(range(4), 2))


def every_ancestry():
    """All 219 partial orders of four variables, found by brute force."""
    found = []
    for bits in product([False, True], repeat=12):
        matrix = np.zeros((4, 4), dtype=bool)
        matrix[tuple(np.transpose(PAIRS))] = bits
        if not ((matrix @ matrix) & ~matrix).any():
            found.append(matrix)
    return np.array(found)


ORDERS = every_ancestry()


@given(st.lists(st.tuples(st.sampled_from(PAIRS), st.booleans()), max_size=6))
def test_the_closure_is_what_every_consistent_graph_agrees_on(facts):
    text = "\n".join(f"{NAMES[a]} {'->' if yes else '-/->'} {NAMES[b]}" for (a, b), yes in facts)
    fitting = [m for m in ORDERS if all(m[pair] == yes for pair, yes in facts)]
    assert len(ORDERS) == 219
    if not fitting:
        with pytest.raises(EvtypeError, match="contradicts"):
            read_knowledge(text, NAMES)
        return
    expected = np.select([np.all(fitting, 0), np.any(fitting, 0)], [YES, UNKNOWN], NO)
    assert np.array_equal(read_knowledge(text, NAMES), expected)


def test_an_order_in_time_rules_out_and_never_rules_in():
    matrix = read_knowledge("order: AGE, home  town < t\nt < y", NAMES)
    assert matrix[1, 2] == matrix[0, 3] == NO and not (matrix == YES).any()
    assert matrix[2, 3] == matrix[3, 2] == matrix[0, 1] == UNKNOWN


def test_no_confounding_fills_its_mirrors():
    expected = [
        [NO, YES, NO, NO],
        [NO, NO, NO, NO],
        [YES, YES, NO, UNKNOWN],
        [YES, YES, UNKNOWN, NO],
    ]
    for text in ("No confounding beyond these covariates.", 'age, "Home Town" → t\ny <- t # why'):
        assert read_knowledge(text, NAMES).tolist() == expected


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("age -> t\nhome town -> y\nt -> y\nage -/-> y", [1, 3, 4]),
        ("t -> y\n\ny -> age\norder: age < t", [1, 3, 4]),
        ("no confounding\nt -> age", [1, 2]),
        ("t -> t", [1]),
    ],
)
def test_a_contradiction_names_the_statements_that_conflict(text, lines):
    with pytest.raises(EvtypeError, match="contradicts") as caught:
        read_knowledge(text, NAMES)
    assert [n for n in range(1, 5) if f"line {n}," in str(caught.value)] == lines


@given(
    st.lists(
        st.sampled_from(
            [*NAMES, *'<,"\n#: x', "->", "-/->", "order:", "no confounding", " beyond "]
        ),
        max_size=9,
    )
)
def test_any_text_gives_a_matrix_or_a_message(parts):
    try:
        matrix = read_knowledge("".join(parts), NAMES)
    except EvtypeError as error:
        assert "line" in str(error)
    else:
        assert np.array_equal(reachable(matrix == YES), matrix == YES)
