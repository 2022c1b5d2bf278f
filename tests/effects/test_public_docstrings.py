"""The estimators' docstrings are held to the rule of the top-level names."""

from types import SimpleNamespace

import pytest

from evtype import EvtypeError, effects
from evtype.effects.abduction.disco import Abducted
from evtype.effects.synthetic import smooth_study
from tests import test_docstrings

PUBLIC = {name: getattr(effects, name) for name in effects.__all__} | {"smooth_study": smooth_study}
# Users call these methods, but never build the class.
PUBLIC |= {"law": Abducted.law, "curve": Abducted.curve}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_each_argument_and_has_an_example(name, monkeypatch):
    package = SimpleNamespace(**PUBLIC, EvtypeError=EvtypeError)
    monkeypatch.setattr(test_docstrings, "evtype", package)
    test_docstrings.test_a_docstring_names_each_argument_and_has_an_example(name)
