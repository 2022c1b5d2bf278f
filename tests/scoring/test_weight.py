"""`weigh` against readers whose weights are known."""

import numpy as np
import pandas as pd
import pytest

import evtype
from evtype import EvtypeError
from evtype.scoring import LEAST_SQUARES
from tests.helpers import TINY, cli
from tests.stand_ins import tiny_model


def weighted(weight, gain=1.0, ridge=0.0, intercept=False):
    """Weighted least squares, one context at a time. `weight` may depend on the two slopes."""

    def reader(evidence, queries):
        answers = []
        columns = evidence.column(evidence.cause), evidence.column(evidence.outcome)
        for x, y, seen, asked in zip(*columns, evidence.is_passive, queries.value, strict=True):
            w = np.where(
                seen,
                weight(x[seen] @ y[seen], x[~seen] @ y[~seen]) if callable(weight) else weight,
                1.0,
            )
            x, y = (each - intercept * np.average(each, weights=w) for each in (x, y))
            answers.append(gain * asked * ((w * x) @ y) / ((w * x) @ x + ridge + 1e-12))
        return np.array(answers)

    return reader


@pytest.mark.parametrize("counts", [(4, 2), (1, 1), (2, 8), (8, 8), (16, 3)])
@pytest.mark.parametrize("weight", [0, 0.25, 1, 3])
def test_known_weights_are_recovered_at_any_counts(weight, counts):
    readers = {"plain": weighted(weight), "shrunk": weighted(weight, gain=0.6, ridge=2)}
    if min(counts) > 1:
        readers["intercept"] = weighted(weight, ridge=1, intercept=True)
    table = evtype.weigh(readers, passive=counts[0], probes=counts[1], n_worlds=15, n_rep=2)
    known = table.dropna(subset="weight")
    assert len(known.query("disagreement == 'all'")) == 4 * len(readers)
    np.testing.assert_allclose(
        known[["weight", "weight_low", "weight_high"]], weight, rtol=1e-2, atol=1e-2
    )
    assert (known["fit"] > 0.99).all()
    assert set(zip(table["passive"], table["probes"], strict=True)) == {counts}


def test_a_reader_that_drops_conflicting_records_is_told_from_one_that_always_discounts():
    gated = weighted(lambda seen, done: float(seen * done >= 0))
    table = evtype.weigh({"gated": gated, "always": weighted(0.3)}, n_worlds=60)
    weights = table.query("worlds == 'all'").set_index(["arm", "disagreement"])["weight"]
    assert weights["gated", "same sign, gap over 0.5"] == pytest.approx(1, abs=1e-3)
    assert weights["gated", "opposite, gap over 1.5"] == pytest.approx(0, abs=1e-3)
    np.testing.assert_allclose(weights["always"], 0.3, atol=1e-3)


def test_intervals_cover_the_weight_of_a_noisy_reader():
    rng, exact = np.random.default_rng(0), weighted(0.5)

    def noisy(evidence, queries):
        return exact(evidence, queries) + 0.1 * rng.normal(size=queries.value.shape)

    options = {"worlds": "agreeing", "n_worlds": 40, "n_rep": 1}
    rows = pd.DataFrame(evtype.weigh(noisy, seed=seed, **options).iloc[0] for seed in range(30))
    assert ((rows["weight_low"] < 0.5) & (rows["weight_high"] > 0.5)).sum() >= 25
    assert rows["weight"].median() == pytest.approx(0.5, abs=0.06)


def test_flat_deaf_and_passive_readers_get_no_false_weight():
    readers = {
        "flat": weighted(1, gain=0.01),
        "deaf": lambda evidence, queries: queries.value,
        "random": lambda evidence, queries: (
            queries.value * np.sin(99 * evidence.values.sum((1, 2)))[:, None]
        ),
        "passive": LEAST_SQUARES["ls_passive"],
    }
    table = evtype.weigh(readers, worlds="trap", n_worlds=20).query("disagreement == 'all'")
    np.testing.assert_array_equal(table["weight"], [np.nan, np.nan, np.nan, np.inf])


def test_the_command_weighs_a_run_beside_least_squares(tmp_path):
    result = cli(
        "weigh",
        "cured",
        "--least-squares",
        "--n-worlds=30",
        "--worlds=trap",
        "--out",
        tmp_path / "w.csv",
    )
    assert result.returncode == 0, result.stderr
    weights = pd.read_csv(tmp_path / "w.csv").query("disagreement == 'all'").set_index("arm")
    assert weights["weight"][["ls_probes", "ls_pooled"]].tolist() == pytest.approx([0, 1], abs=1e-3)
    uncured = evtype.weigh("obs_probe", tmp_path / "w.csv", worlds="trap", n_worlds=30)
    assert weights["weight_high"]["cured"] < uncured["weight_low"][0]


def test_a_public_model_is_weighed_in_its_wording(tmp_path):
    table = evtype.weigh(tiny_model(tmp_path / "tiny"), worlds="trap", wording="prose", n_worlds=2)
    assert table.iloc[0][["arm", "n_contexts"]].tolist() == ["tiny", 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passive": 0}, "at least one of each"),
        ({"probes": -1}, "probes = -1"),
        ({"passive": 200}, "context holds 640"),
        ({"redraw": True}, "leave redraw out"),
        ({"worlds": ["trap", "trap"]}, "give each once"),
        ({"wording": "prose"}, "leave the wording out"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(EvtypeError, match=message):
        evtype.weigh("obs_probe", n_worlds=2, **options)


def test_record_counts_are_flags_of_score_and_erase():
    battery = evtype.battery_for("obs_probe", n_worlds=5)
    for passive, probes, kind in [(8, 3, "obs_probe"), (0, 3, "probe"), (2, 0, "obs")]:
        evidence = {"type": kind, "passive": passive or None, "probes": probes or None}
        expected = evtype.score_readers(LEAST_SQUARES, battery.replace(evidence=evidence))
        table = evtype.score(
            "obs_probe", n_worlds=5, passive=passive, probes=probes, least_squares=True
        )
        assert table["slope"][5:].tolist() == expected["slope"].tolist()
    assert "mirror" not in set(evtype.erase("obs_probe", n_worlds=1, passive=0)["condition"])


def test_snapshots_give_one_table_on_one_set_of_worlds(tmp_path):
    settings = TINY | {"watch.snapshots": [5, 20], "training.rate": 0.05}
    run = evtype.train(tmp_path / "run", steps=20, settings=settings)
    scores = evtype.score(run, tmp_path / "s.csv", snapshots=True, n_worlds=6)
    assert evtype.summarise(scores)["step"].tolist() == [0, 5, 20]
    assert scores.groupby("world")["world_hash"].nunique().max() == 1
    assert not scores.query("step == 0")["slope"].any()
    for step, folder in [(5, run.path / "snapshots/step-5"), (20, run)]:
        alone = evtype.score(folder, n_worlds=6)["slope"]
        assert scores["slope"][scores["step"] == step].tolist() == alone.tolist()
    weights = evtype.weigh(run, snapshots=True, worlds="trap", n_worlds=6)
    assert weights["step"].unique().tolist() == [0, 5, 20]
    with pytest.raises(EvtypeError, match="is one snapshot"):
        evtype.score(run.path / "snapshots/step-5", snapshots=True)


def test_patching_over_snapshots_keeps_the_worlds_that_the_finished_run_chose():
    site = {"hooks": "read", "layers": 2, "rows": "obs", "n_worlds": 40}
    table, alone = (evtype.patch("paper_obs_probe", snapshots=s, **site) for s in (True, False))
    assert table.groupby("step")["world"].apply(tuple).nunique() == 1
    first, last = (table[table["step"] == step] for step in table["step"].unique()[[0, -1]])
    assert first["step"].iloc[0] == 0 and first["release"].isna().all()
    assert last["release"].dropna().tolist() == alone["release"].tolist()
    assert len(evtype.summarise_release(table)) == table["step"].nunique()
