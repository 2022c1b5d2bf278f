import numpy as np
import pandas as pd
import pytest

from evtype import (
    Battery,
    EvidenceConfig,
    EvtypeError,
    Family,
    noise_floor,
    score_readers,
    summarise,
)
from evtype.scoring import LEAST_SQUARES, verdicts
from evtype.worlds import correlation

GRID = np.array([-1, -0.5, 0, 0.5, 1])


def test_verdicts_at_their_boundaries():
    slope = np.array([0.05, 0.051, -0.051, -0.2, 0.2, 0.01, np.nan])
    truth = np.array([1, 1, 1, -1, 0, 0, 1])
    expected = ["flat", "hit", "reversed", "hit", "false_effect", "flat", "unparsed"]
    assert verdicts(slope, truth).tolist() == expected


@pytest.mark.parametrize("name", LEAST_SQUARES)
def test_scores_equal_a_naive_computation(name):
    battery = Battery(n_worlds=3, n_rep=4)
    (case,) = battery.batches()
    table, evidence = score_readers({name: LEAST_SQUARES[name]}, battery), case.evidence
    for world, row in enumerate(table.itertuples()):
        fits = []
        for context in range(4 * world, 4 * world + 4):
            used = {"ls_probes": slice(4, 6), "ls_passive": slice(4), "ls_pooled": slice(6)}[name]
            records = evidence.values[context, used]
            x, y = records[:, [evidence.cause[context]]], records[:, evidence.outcome[context]]
            fits.append(np.linalg.lstsq(x, y)[0][0])
        curve, done, seen = np.mean(fits) * GRID, case.truth.done[world], case.truth.seen[world]
        assert row.slope == pytest.approx(np.mean(fits))
        assert row.ratio_true == pytest.approx(np.mean(fits) / np.polyfit(GRID, done, 1)[0])
        assert row.delta == pytest.approx(
            np.mean((curve - seen) ** 2) - np.mean((curve - done) ** 2)
        )
        assert row.corr == pytest.approx(correlation(case.worlds)[world])


def test_least_squares_readers_fall_into_the_trap_unless_they_read_probes():
    summary = summarise(score_readers(LEAST_SQUARES, Battery())).set_index("arm")
    assert summary.loc["ls_passive", "reversed"] > 0.97
    assert summary.loc["ls_probes", "hit"] > 0.85
    assert summary.loc["ls_probes", "delta"] > 0 > summary.loc["ls_passive", "delta"]


@pytest.mark.parametrize("redraw", [False, True])
def test_a_world_scores_the_same_in_any_battery(redraw):
    battery = Battery(worlds=Family(variables=(3, 6)), n_worlds=150, redraw=redraw)
    many = score_readers(LEAST_SQUARES, battery, ["scramble", "cross"])
    few = score_readers(LEAST_SQUARES, battery.replace(n_worlds=3), ["scramble", "cross"])
    pd.testing.assert_frame_equal(many[many["world"] < 3].reset_index(drop=True), few)
    assert summarise(many).set_index(["arm", "condition"]).loc[("ls_probes", "cross"), "hit"] > 0.8


def test_without_an_effect_the_rate_is_of_false_effects():
    table = score_readers(LEAST_SQUARES, Battery(worlds=Family(kind="no_effect"), n_worlds=50))
    summary = summarise(table).set_index("arm")
    assert table["ratio_true"].isna().all()
    assert summary.loc["ls_passive", "false_effect"] == 1
    assert summary["hit"].isna().all()


def test_the_noise_floor_matches_a_direct_simulation_and_falls_with_more_contexts():
    rng = np.random.default_rng(0)
    n = 20_000
    x = np.rint(2 * rng.choice([-1, 1], (n, 4)) * rng.uniform(0.5, 2, (n, 4))) / 2
    y = rng.uniform(0.5, 1, (n, 1)) * np.tanh(x) + 0.3 * rng.normal(size=(n, 4))
    y -= 0.9 * rng.uniform(1.8, 2.6, (n, 1)) * np.tanh(rng.normal(size=(n, 4)))
    direct = ((x * np.rint(2 * y)).sum(1) <= 0).mean()
    battery = Battery(evidence=EvidenceConfig(type="probe"))
    assert noise_floor(battery.replace(n_rep=1)) == pytest.approx(direct, abs=0.035)
    assert noise_floor(battery) < 0.04


def test_a_reader_of_the_wrong_shape_is_told_so():
    with pytest.raises(EvtypeError, match="one for each context and query"):
        score_readers({"mine": lambda evidence, queries: queries.value[:, :1]}, Battery(n_worlds=2))
