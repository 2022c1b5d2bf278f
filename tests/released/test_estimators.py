"""Estimators that evtype 0.1.0 saved still load. make_estimators.py says how they were made."""

import json
from pathlib import Path

import pytest

from tests.released.make_estimators import ESTIMATORS, answers

SAVED = Path(__file__).parent / "estimators"


@pytest.mark.parametrize("kind", [type(model) for model in ESTIMATORS])
def test_a_saved_estimator_gives_the_same_numbers(kind):
    expected = json.loads((SAVED / "answers.json").read_text())[kind.__name__]
    found = answers(kind.load(SAVED / f"{kind.__name__}.safetensors"))
    assert found == {name: pytest.approx(values, abs=1e-4) for name, values in expected.items()}
