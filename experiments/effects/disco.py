"""The confirmatory grid of DiscoSCM. Its gates were committed before it first ran."""

from itertools import product

import pandas as pd

from evtype import stats
from evtype.effects import DiscoSCM
from evtype.effects.abduction.disco import COMPARATORS, MODELS
from evtype.scoring.inference import estimate_rows
from evtype.settings import choices
from experiments.effects import LIGHT, means
from experiments.effects.studies import SWEEP, DiscoWorld, corrupt, disco_study, factual_fit
from experiments.lab import labelled

RATES = (0.0, 0.1, 0.2, 0.3, 0.4)
GATE_RATE, GATE_RATIO, GATE_WINS, GUARDRAIL_RATIO = 0.4, 0.9, 0.8, 1.1


def cells(desk):
    rows, rates = [], [0.0, GATE_RATE] if desk.tiny else RATES
    for world in desk.few(choices(DiscoWorld)):
        keys = list(product(rates, desk.seeds))
        train, validation = (
            [corrupt(disco_study(world, s, n, part)[0], "shuffle", rate, s) for rate, s in keys]
            for part, n in enumerate([desk.n_rows, desk.n_rows // 5])
        )
        for name in MODELS:
            fitted = desk.sized(DiscoSCM(name), **LIGHT).fit_each([(s.Y, s.X) for s in train])
            for (rate, seed), model, held_out in zip(keys, fitted, validation, strict=True):
                test, sealed = disco_study(world, seed, desk.n_rows // 8, part=2)
                units = model.abduct(test.X)
                rows.append(
                    {"world": world, "model": name, "rate": rate, "seed": seed}
                    | factual_fit(units.law(), test.Y)
                    | {
                        "curve_error": sealed.error(units.curve("X0", SWEEP)),
                        "validation": -model.abduct(held_out.X).law().logpdf(held_out.Y).mean(),
                    }
                )
    table = pd.DataFrame(rows).set_index(["world", "model", "rate", "seed"]).sort_index()
    return table.assign(
        sensitivity=table["curve_error"]
        - table["curve_error"].groupby(["world", "model", "seed"]).transform("first")
    )


def gates(table, world):
    """Cauchy abduction against the comparator with the best validation loss, seed by seed."""
    at = table.xs((world, GATE_RATE), level=["world", "rate"])
    ours = at.loc["cauchy", "curve_error"]
    chosen = at.loc[list(COMPARATORS), "validation"].groupby("seed").idxmin()
    theirs = at.loc[list(chosen), "curve_error"].to_numpy()
    ratio, gap, wins = (
        stats.ratio_of_means(ours, theirs),
        stats.mean(ours - theirs),
        stats.share(ours < theirs),
    )
    passed = {
        "ratio": ratio.value <= GATE_RATIO,
        "gap": gap.high < 0,
        "wins": wins.value >= GATE_WINS,
    }
    if world == "no_heterogeneity":
        passed = {"ratio": ratio.value <= GUARDRAIL_RATIO}
    rows = estimate_rows({"ratio": ratio, "gap": gap, "wins": wins}, len(ours))
    rows = rows.assign(passed=rows["measure"].map(passed)).dropna(subset="passed")
    return labelled(rows, truth_layer="synthetic", world=world, model="gate", rate=GATE_RATE)


def disco(desk):
    table = cells(desk)
    parts = [
        means(each.drop(columns="validation"), "synthetic", world=world, model=model, rate=rate)
        for (world, model, rate), each in table.groupby(["world", "model", "rate"])
    ]
    return [*parts, gates(table, "matched"), gates(table, "no_heterogeneity")]
