"""Nobody should need `dir()` to find an argument of a public name."""

import ast
import inspect
import re
import textwrap

import pytest

import evtype
from evtype import effects, patching
from evtype.effects.abduction.disco import Abducted
from evtype.effects.synthetic import smooth_study

PUBLIC = {name: getattr(evtype, name) for name in evtype.__all__ if name != "effects"}
PUBLIC |= {name: getattr(patching, name) for name in patching.__all__ if name != "ANALYSES"}
PUBLIC |= {name: getattr(effects, name) for name in effects.__all__}
# Users call the two methods, but never build their class.
PUBLIC |= {"smooth_study": smooth_study, "law": Abducted.law, "curve": Abducted.curve}
# The patching engine calls these on edits and benches. They take its own types, which no user has.
FOR_THE_ENGINE = {"patch", "caches", "check_rows", "passes"}


def with_members(name):
    """A public name, and the public methods and properties that evtype defines for it."""
    found = {name: PUBLIC[name]}
    for base in getattr(found[name], "__mro__", ()):
        if base.__module__.startswith("evtype") and name != "Prior":  # Its methods serve training.
            own = {key: getattr(base, key, None) for key in vars(base) if not key.startswith("_")}
            found |= {
                f"{base.__name__}.{key}": member
                for key, member in own.items()
                if inspect.isroutine(member) or isinstance(member, property)
                if key not in getattr(base, "__dataclass_fields__", ())  # A default is no method.
                if not (base.__module__.startswith("evtype.patching") and key in FOR_THE_ENGINE)
            }
    return found


def arguments(thing):
    if isinstance(thing, property) or thing in (evtype.EvtypeError, patching.NoWorlds):
        return []
    names = getattr(thing, "model_fields", None) or inspect.signature(thing).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_a_docstring_names_each_argument_and_has_an_example(name):
    for label, thing in with_members(name).items():
        text, _, example = (inspect.getdoc(thing) or "").partition("\nExample:\n")
        assert text, label
        for argument in arguments(thing):
            assert re.search(rf"^ +\**{argument}:|`{argument}`", text, re.M), (label, argument)
        assert isinstance(thing, property) or ast.parse(textwrap.dedent(example)).body, label
