"""The partial-graph model: how to condition it, what knowledge buys, and what errors cost."""

from itertools import product

import numpy as np
import pandas as pd

import evtype
from evtype import stats
from evtype.effects import ABHTE, PartialGraph, effect_error, intervention_gap
from evtype.effects.partial_graph.ancestry import YES
from evtype.effects.partial_graph.measure import KNOWLEDGE, under_knowledge
from evtype.effects.partial_graph.tasks import as_rows, true_relation
from evtype.experiment.configure import configure
from evtype.scoring.inference import estimate_rows
from evtype.worlds import simulate, world_draws
from experiments import data
from experiments.effects import Desk, errors, fit_all, means
from experiments.graph_doses import CURVES, REPORTED, TUNING, confounded_dose
from experiments.graph_hints import SHIPPED_STEP, against_hints, n_scored, reader, run_of, untrained
from experiments.lab import labelled, main, ship

VARIANT_STEPS = 1400
VARIANTS = {
    **{name: {"model.conditioning": name} for name in ("gcn_soft", "soft", "gcn", "hard", "none")},
    "adjacency": {"tasks.relation": "adjacency"},
    "specialist": {"tasks.hiding": [0, 0]},
    "some_wrong": {"tasks.wrong": 0.1},
    "no_hints": {"model.hints": False},
}
TINY = {"training.steps": 2, "tasks.rows": [16, 32], "tasks.cells": 200, "watch.worlds": 1}
RATES = (0.1, 0.25, 0.5, 0.75)
UNCONFOUNDED = "no confounding beyond these covariates"


def configs(scale, folder):
    small = TINY if scale == "tiny" else {}
    changes = {name: own | {"training.steps": VARIANT_STEPS} for name, own in VARIANTS.items()}
    # The published ways of conditioning belong to the network that reads cells.
    stacked = configure(
        "partial_graph_stacked", settings=small or {"watch.snapshots": [SHIPPED_STEP]}
    )
    return {"shipped": stacked} | {
        name: configure("partial_graph", settings=own | small)
        for name, own in {"cells": {}, **changes}.items()
    }


def shipped(lab, said=UNCONFOUNDED, run="shipped"):
    """Unchecked, so that no table is left out of a mean. `refusals` measures the check."""
    return PartialGraph(said, run_of(lab, run), check=False)


def tasks_of(lab, name, n_tasks, kinds=KNOWLEDGE):
    """Each task has a size of its own, so that tasks are independent."""
    table = under_knowledge(reader(lab, name), lab.configs[name].stream("test", 1), n_tasks, kinds)
    return {
        key: each.set_index("task").iloc[:, 2:]
        for key, each in table.groupby(["knowledge", "rate"])
    }


def knowledge(lab):
    found = {
        name: tasks_of(lab, name, (2 if name in VARIANTS else 5) * lab.n_worlds)
        for name in ("cells", *VARIANTS)
    }
    levels = [
        means(table, "synthetic", run=name, knowledge=kind)
        for name, own in found.items()
        for (kind, _), table in own.items()
    ]
    lab.save("knowledge", levels)

    pairs = [
        (("cells", "right"), ("cells", "unknown")),
        (("cells", "unknown"), ("cells", "wrong")),
    ]
    pairs += [((name, "right"), ("none", "right")) for name in VARIANTS if name != "none"]
    pairs += [
        ((name, "right"), ("gcn_soft", "right"))
        for name in VARIANTS
        if name not in ("none", "gcn_soft")
    ]
    pairs += [
        (("gcn_soft", "unknown"), ("none", "unknown")),
        (("some_wrong", "wrong"), ("gcn_soft", "wrong")),
    ]
    gaps = [
        means(found[a][i, 0] - found[b][j, 0], "synthetic", first=f"{a}:{i}", second=f"{b}:{j}")
        for (a, i), (b, j) in pairs
    ]
    lab.save("knowledge_paired", gaps)


def shipped_knowledge(lab):
    found = {kind: own for (kind, _), own in tasks_of(lab, "shipped", n_scored(lab)).items()}
    found["unknown_less_right"] = found["unknown"] - found["right"]
    found["wrong_less_unknown"] = found["wrong"] - found["unknown"]
    lab.save("shipped_knowledge", [means(t, "synthetic", knowledge=k) for k, t in found.items()])
    damage(lab, ["shipped"], "shipped_damage")


def damage(lab, runs=("cells", "gcn_soft", "some_wrong"), table="damage"):
    kinds, parts = [("right", 0.0), *product(["hidden", "flipped"], RATES)], []
    for name in runs:
        own = tasks_of(lab, name, lab.n_worlds, kinds)
        for kind, rate in kinds[1:]:
            parts.append(
                means(
                    own[kind, rate] - own["right", 0],
                    "synthetic",
                    run=name,
                    knowledge=kind,
                    rate=rate,
                )
            )
        gap = own["flipped", 0.25] - own["hidden", 0.25]
        parts.append(means(gap, "synthetic", run=name, knowledge="flipped_less_hidden", rate=0.25))
    lab.save(table, parts)


def two_variables(lab):
    """The published example: Y = 0.25·T + N(0, 0.1), asked at T = 2. The true shift is 0.5."""
    exact = {"T -> Y": (0.5, 0.1), "Y -> T": (0, 0.1625), "": (0.25, 0.19375)}
    found = {said: [] for said in exact}
    for seed, said in product(range(lab.n_worlds // 2), exact):
        t, noise = np.random.default_rng(seed).normal(size=(2, 300))
        model = shipped(lab, said).fit(0.25 * t + 0.1**0.5 * noise, t)
        law = model.law(T=2)
        found[said].append({"mean": law.mean()[0], "variance": law.std()[0] ** 2})
    forward, backward, unknown = tables = [pd.DataFrame(rows) for rows in found.values()]
    parts = [
        means(table, "synthetic", knowledge=name).assign(exact=truth)
        for name, table, truth in zip(
            ["forward", "backward", "unknown"], tables, exact.values(), strict=True
        )
    ]
    parts.append(means(unknown - forward, "synthetic", knowledge="unknown_less_forward"))
    parts.append(means(unknown - backward, "synthetic", knowledge="unknown_less_backward"))
    lab.save("two_variables", parts)


def doses(lab, shape):
    if lab.scale == "tiny":
        return [confounded_dose(shape, TUNING[0], n=24, n_doses=3)]
    return [confounded_dose(shape, seed) for seed in REPORTED]


def curves(lab):
    parts = []
    for shape in Desk(tiny=lab.scale == "tiny").few(list(CURVES)):
        rows = []
        for dose in doses(lab, shape):
            models = {
                run: shipped(lab, run=run).fit(dose.y, dose.t, X=dose.x)
                for run in ("shipped", "cells")
            }
            models["untrained"] = untrained(models["shipped"])
            laws = {name: model.law(T=dose.grid) for name, model in models.items()}
            laws["shipped_masked"] = models["shipped"].masked_law(T=dose.grid)
            rows.append({name: dose.error(law.mean()) for name, law in laws.items()})
        table = pd.DataFrame(rows)
        parts.append(means(table.assign(within=table["shipped"] <= 0.25), "synthetic", shape=shape))
    lab.save("curves", parts)


def narrowed(pair, room=30):
    """Only the covariates that best predict the training outcome within arms, if there are more."""
    train, x = pair[0], pd.DataFrame(pair[0].X)
    if x.shape[1] <= room:
        return pair
    centred = pd.Series(train.Y, x.index).groupby(train.T).transform(lambda y: y - y.mean())
    kept = x.loc[:, x.nunique() > 1].corrwith(centred).abs().nlargest(room).index
    return [
        type(each)(each.Y, each.T, each.X[kept], each.truth_layer, each.effects) for each in pair
    ]


def public_sets(lab):
    desk = Desk(lab.data, lab.scale == "tiny")
    return {
        "ihdp": [data.ihdp(lab.data, n) for n in desk.few(data.IHDP_REPORTED)],
        "acic": [data.acic(lab.data, n) for n in desk.few(range(1, 11))],
        **{
            n: [data.realcause(lab.data, n, s) for s in desk.few(range(3))] for n in ("cps", "psid")
        },
    }


def benchmarks(lab, run="shipped"):
    desk, parts = Desk(lab.data, lab.scale == "tiny"), []
    for name, pairs in public_sets(lab).items():
        narrow = [narrowed(pair) for pair in pairs]
        fitted = {"knowledge": fit_all(shipped(lab, run=run), [train for train, _ in narrow])}
        if run == "shipped":
            fitted["untrained"] = map(untrained, fitted["knowledge"])
        found = {
            label: pd.DataFrame(
                effect_error(model.effect(test.X), test)
                for model, (_, test) in zip(models, narrow, strict=True)
            )
            for label, models in fitted.items()
        }
        found["no_knowledge"] = errors(shipped(lab, "", run), narrow)
        found["best_constant"] = pd.DataFrame(
            effect_error(np.full(len(test.Y), test.effects.mean()), test) for _, test in pairs
        )
        for other in list(found)[1:]:
            found[f"knowledge_less_{other}"] = found["knowledge"][["pehe"]] - found[other][["pehe"]]
        # For the other two, see the experiments on abduction.
        if run == "cells" and name in ("cps", "psid"):
            found["ab_hte"] = errors(desk.sized(ABHTE()), pairs)
        parts += [
            means(table, "simulated", data=name, model=label) for label, table in found.items()
        ]
    lab.save("benchmarks" if run == "shipped" else "cells_benchmarks", parts)


def traps(lab):
    """The lab's traps with the confounder shown: 200 passive rows, and no experiment."""
    draws = world_draws("test", 0, range(lab.n_worlds), "world")
    worlds = evtype.Family(confounder="visible").sample(6, draws)
    tables, truth = as_rows(worlds, simulate(worlds, draws.normal(6, 200))), true_relation(worlds)
    names, sign, signs = (
        ["T", "Y", "X0", "X1", "X2", "X3"],
        np.sign(evtype.worlds.effect(worlds)),
        {},
    )
    for rows, matrix, true in zip(tables, truth, sign, strict=True):
        said = [
            f"{names[a]} {'->' if matrix[a, b] == YES else '-/->'} {names[b]}"
            for a, b in product(range(6), repeat=2)
        ]
        models = {
            label: shipped(lab, own, run).fit(rows[:, 1], rows[:, 0], X=rows[:, 2:])
            for label, own, run in [
                ("right", said, "shipped"),
                ("unknown", "", "shipped"),
                ("cells", said, "cells"),
            ]
        }
        models["untrained"] = untrained(models["right"])
        levels = rows[:, 0].mean() + rows[:, 0].std() * np.array([-1, 1])
        for label in ("right", "unknown"):
            signs.setdefault(label, []).append(models[label].effect()[0] * true > 0)
        for label in ("right", "untrained", "cells"):  # When the query shows no covariates.
            change = np.diff(models[label].masked_law(T=levels).mean())[0]
            signs.setdefault(f"{label}_masked", []).append(change * true > 0)
        signs.setdefault("correlation", []).append(np.corrcoef(rows[:, :2].T)[0, 1] * true > 0)
    rows = estimate_rows({name: stats.share(own) for name, own in signs.items()}, len(sign))
    lab.save("traps", labelled(rows, truth_layer="synthetic"))


def chequered(seed, n):
    """The treatment's effect changes sign from square to square of two covariates."""
    rng = np.random.default_rng(seed)
    x, t = rng.uniform(-2, 2, (n, 4)), rng.random(n) < 0.5
    sign = np.where(np.floor(x[:, :2]).sum(1) % 2, 1, -1)
    return (1 + t) * sign + 0.5 * rng.normal(size=n), t, x


def boxed(seed, n):
    """The treatment works only where three conditions hold at once, which suits trees."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(n, 6)), rng.random(n) < 0.5
    return 4 * t * (x[:, :3] > -0.3).all(1) + 0.3 * rng.normal(size=n), t, x


def refusals(lab):
    """How often the check on held-out rows refuses a table."""
    seeds = TUNING[:1] if lab.scale == "tiny" else REPORTED
    sets = {
        "doses": [dose[:3] for shape in CURVES for dose in doses(lab, shape)],
        **{
            kind.__name__: [kind(seed, 10 * lab.n_worlds) for seed in seeds]
            for kind in (boxed, chequered)
        },
    }
    for name, pairs in public_sets(lab).items() if lab.data else ():
        sets[name] = [narrowed(pair)[0].table for pair in pairs]

    def is_refused(y, t, x):
        try:
            PartialGraph(UNCONFOUNDED, run_of(lab, "shipped")).fit(y, t, X=x, inference=None)
        except evtype.EvtypeError as error:
            assert "predicts this table poorly" in str(error)
            return True
        return False

    parts = []
    for name, tables in sets.items():
        share = stats.share([is_refused(*table) for table in tables])
        parts.append(labelled(estimate_rows({"refused": share}, len(tables)), data=name))
    lab.save("refusals", parts)


def priors(lab):
    published = configure("partial_graph_paper").prior
    found = {
        "laptop": evtype.Prior(),
        "shipped": lab.configs["shipped"].prior,
        "published_complex": published,
        "published_linear": published.replace(complex=0),
        "published_complex_strong": published.replace(strong=1),
    }
    gaps = {name: intervention_gap(prior, 5 * lab.n_worlds) for name, prior in found.items()}
    lab.save(
        "priors",
        [
            means(gap.assign(detected=gap["p"] < 0.05).drop(columns="p"), "synthetic", prior=name)
            for name, gap in gaps.items()
        ],
    )


def run(lab):
    lab.train(lab.configs)
    of_shipped = (two_variables, traps, curves, refusals, against_hints, shipped_knowledge)
    for step in (*of_shipped, priors, knowledge, damage):
        step(lab)
    for name in ("shipped", "cells") * bool(lab.data):
        benchmarks(lab, name)
    if lab.scale == "laptop":
        ship(run_of(lab, "shipped").path, "partial_graph")


if __name__ == "__main__":
    main(run, "graphs", configs)
