from dataclasses import replace

import numpy as np
import pytest

import evtype
from evtype import EvtypeError
from evtype.evidence import SampleConfig
from evtype.scoring import LEAST_SQUARES


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    smaller = {"training.batch": 64, "model.width": 24, "watch.worlds": 2}
    return evtype.train(
        tmp_path_factory.mktemp("numeric") / "run", preset="numeric", steps=500, settings=smaller
    )


def test_it_beats_least_squares_and_a_constant_on_its_stream(run):
    samples = replace(
        run.config.stream(), seed=1, n_worlds=1000, samples=SampleConfig(draws=64)
    ).at(0)
    own, line = (
        r(samples.evidence, samples.queries) for r in (run.reader(), LEAST_SQUARES["ls_pooled"])
    )
    errors = [np.mean((answers - samples.mean_answers) ** 2) for answers in (own, line, 0)]
    assert errors[0] < 0.7 * min(errors[1:])


def test_it_is_blind_to_the_order_of_records(run):
    table = evtype.erase(run, conditions=["as_trained", "probes_first"], n_worlds=5).set_index(
        "condition"
    )
    np.testing.assert_allclose(
        table.loc["as_trained", "slope"], table.loc["probes_first", "slope"], atol=1e-5
    )


def test_what_needs_a_gpt_says_so(run):
    for command in (evtype.patch, evtype.bench, evtype.bridge):
        with pytest.raises(EvtypeError, match="numeric network"):
            command(run)
    with pytest.raises(EvtypeError, match="Unknown setting 'heads'"):
        evtype.dry_run(preset="numeric", settings={"model.heads": 2})
