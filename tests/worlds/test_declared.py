import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evtype import Declared, EvtypeError, load_worlds
from evtype.worlds import correlation, effect, true_curves, world_draws
from evtype.worlds.equations import parse_equation
from tests.helpers import ROOT


def declare(**equations):
    return Declared.parse({"equations": equations, "cause": "x", "outcome": "y"})


def one_world(model):
    return model.sample(model.sizes[0], world_draws("test", 0, [0], "world"))


def test_a_linear_model_matches_its_closed_forms():
    world = one_world(declare(y="1 + m - 2*z + noise", m="x/2 + noise", x="z + noise", z="noise"))
    curves = true_curves(world, np.array([1.0]))
    assert curves.done[0, 0] == pytest.approx(1.5)
    # E[z | x] = x / 2.
    assert curves.seen[0, 0] == pytest.approx(0.5, abs=0.03)
    assert correlation(world)[0] == pytest.approx(-1 / np.sqrt(2 * 4.5), abs=0.01)


def test_the_example_is_a_trap_with_its_confounder_hidden():
    world = one_world(load_worlds(ROOT / "worlds/treatment.toml"))
    assert effect(world)[0] == pytest.approx(0.8 * np.tanh(1))
    assert correlation(world)[0] < -0.5
    assert (world.n_nodes, world.n_variables) == (5, 4)


terms = st.tuples(st.floats(-9, 9), st.sampled_from(["x", "tanh(x)", "sin(y)", "noise", "1"]))


@given(st.lists(terms, min_size=1, max_size=6))
def test_a_parsed_equation_evaluates_as_python_does(written):
    text = " - ".join(f"{number!r} * {term}" for number, term in written)
    names = {
        "x": 0.3,
        "y": -1.1,
        "noise": 0.6,
        "": 1.0,
        "tanh": np.tanh,
        "sin": np.sin,
        "linear": float,
    }
    value = sum(c * names[f](names[name]) for (f, name), c in parse_equation(text).items())
    assert value == pytest.approx(eval(text, names), abs=1e-9)


@given(st.text("xy noisetah()*/+-.0129e,'[]\0\n", max_size=30) | st.text(max_size=20))
def test_any_text_gives_a_model_or_a_clear_error(text):
    try:
        assert declare(x="noise", y=text).sizes == (2,)
    except EvtypeError as error:
        assert "equation" in str(error)


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        ({"x": "y + noise", "y": "x"}, "cycle, x -> y -> x"),
        ({"x": "x", "y": "x"}, "cycle"),
        ({"x": "noise", "y": "w"}, "'w' has no equation"),
        ({"x": "noise", "y": "x * x"}, "is not allowed"),
        ({"x": "noise", "y": "__import__('os')"}, "is not allowed"),
        ({"x": "noise", "y": "1e999 * x"}, "rescale"),
        ({"x": "noise", "y": "x", **{f"v{n}": "noise" for n in range(15)}}, "only 16 names"),
        (
            {"x": "noise", "y": "x", "v0": "y"}
            | {f"v{n + 1}": f"9*square(v{n})" for n in range(9)},
            "overflow",
        ),
    ],
)
def test_faulty_models_are_refused(equations, message):
    with pytest.raises(EvtypeError, match=message):
        declare(**equations)


def test_a_file_saved_on_windows_gives_the_same_model(tmp_path):
    original, copy = ROOT / "worlds/treatment.toml", tmp_path / "copy.toml"
    copy.write_text(original.read_text("utf-8"), encoding="utf-8-sig", newline="\r\n")
    assert load_worlds(copy) == load_worlds(original)
