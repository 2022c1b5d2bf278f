import numpy as np
import pandas as pd
import pytest

from evtype import EvtypeError, agreement, compare, estimates
from evtype.scoring import verdicts

SIGNS = np.resize([1.0, -1.0], 50)


def scores(oriented):
    slope = np.array(oriented) * SIGNS
    columns = {
        "slope": slope,
        "slope_true": SIGNS,
        "ratio_true": oriented,
        "verdict": verdicts(slope, SIGNS),
    }
    table = pd.DataFrame(columns).rename_axis("world").reset_index()
    return table.assign(
        arm="a", condition="c", delta=0.0, well_formed=1.0, world_hash=table["world"]
    )


def test_a_comparison_pairs_worlds_whatever_their_order():
    first, second = scores([1] * 35 + [-1] + [0] * 14), scores([-1] * 35 + [1] + [0] * 14)
    hit = compare(first, second[::-1]).set_index("measure").loc["hit"]
    assert (hit["value"], hit["p"]) == pytest.approx((34 / 50, 1.1e-9), rel=0.03)
    assert estimates(first).set_index("measure").loc["hit", "value"] == 0.7


def test_different_worlds_are_not_compared():
    table = scores([1] * 50)
    with pytest.raises(EvtypeError, match="same worlds"):
        compare(table, table.assign(world_hash=0))


def test_balanced_signs_alone_do_not_make_readers_agree():
    one, other = map(scores, np.random.default_rng(0).normal(-1, 0.1, (2, 50)))
    assert one["slope"].corr(other["slope"]) > 0.95
    assert abs(agreement(one, other).set_index("measure").loc["pearson", "value"]) < 0.35
