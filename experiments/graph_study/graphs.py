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
from experiments.effects import Desk, errors, means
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
    return {
        name: configure("partial_graph", settings=own | small)
        for name, own in {"shipped": {}, **changes}.items()
    }


def tasks_of(lab, name, n_tasks, kinds=KNOWLEDGE):
    """Each task has a size of its own, so that tasks are independent."""
    table = under_knowledge(
        lab.run(name).model(), lab.configs[name].stream("test", 1), n_tasks, kinds
    )
    return {
        key: each.set_index("task").iloc[:, 2:]
        for key, each in table.groupby(["knowledge", "rate"])
    }


def knowledge(lab):
    found = {
        name: tasks_of(lab, name, (2 if name in VARIANTS else 5) * lab.n_worlds)
        for name in lab.configs
    }
    levels = [
        means(table, "synthetic", run=name, knowledge=kind)
        for name, own in found.items()
        for (kind, _), table in own.items()
    ]
    lab.save("knowledge", levels)

    pairs = [
        (("shipped", "right"), ("shipped", "unknown")),
        (("shipped", "unknown"), ("shipped", "wrong")),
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


def damage(lab):
    kinds, parts = [("right", 0.0), *product(["hidden", "flipped"], RATES)], []
    for name in ("shipped", "gcn_soft", "some_wrong"):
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
    lab.save("damage", parts)


def two_variables(lab):
    """The published example: Y = 0.25·T + N(0, 0.1), asked at T = 2. The true shift is 0.5."""
    exact = {"T -> Y": (0.5, 0.1), "Y -> T": (0, 0.1625), "": (0.25, 0.19375)}
    found = {said: [] for said in exact}
    for seed, said in product(range(lab.n_worlds // 2), exact):
        t, noise = np.random.default_rng(seed).normal(size=(2, 300))
        model = PartialGraph(said, lab.run("shipped")).fit(0.25 * t + 0.1**0.5 * noise, t)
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


def narrowed(pair, room):
    """Only the covariates that best predict the training outcome within arms, if there are more."""
    train, x = pair[0], pd.DataFrame(pair[0].X)
    if x.shape[1] <= room:
        return pair
    centred = pd.Series(train.Y, x.index).groupby(train.T).transform(lambda y: y - y.mean())
    kept = x.loc[:, x.nunique() > 1].corrwith(centred).abs().nlargest(room).index
    return [
        type(each)(each.Y, each.T, each.X[kept], each.truth_layer, each.effects) for each in pair
    ]


def benchmarks(lab):
    desk, room = Desk(lab.data, lab.scale == "tiny"), lab.configs["shipped"].prior.nodes[1] - 2
    sets = {
        "ihdp": [data.ihdp(lab.data, n) for n in desk.few(data.IHDP_REPORTED)],
        "acic": [data.acic(lab.data, n) for n in desk.few(range(1, 11))],
        **{
            n: [data.realcause(lab.data, n, s) for s in desk.few(range(3))] for n in ("cps", "psid")
        },
    }
    parts = []
    for name, pairs in sets.items():
        narrow = [narrowed(pair, room) for pair in pairs]
        found = {
            label: errors(PartialGraph(said, lab.run("shipped")), narrow)
            for label, said in [("knowledge", UNCONFOUNDED), ("no_knowledge", "")]
        }
        found["best_constant"] = pd.DataFrame(
            effect_error(np.full(len(test.Y), test.effects.mean()), test) for _, test in pairs
        )
        if name in ("cps", "psid"):  # For the other two, see the experiments on abduction.
            found["ab_hte"] = errors(desk.sized(ABHTE()), pairs)
        for other in ("no_knowledge", "best_constant"):
            found[f"knowledge_less_{other}"] = found["knowledge"][["pehe"]] - found[other][["pehe"]]
        parts += [
            means(table, "simulated", data=name, model=label) for label, table in found.items()
        ]
    lab.save("benchmarks", parts)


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
        for label, own in [("right", said), ("unknown", "")]:
            model = PartialGraph(own, lab.run("shipped")).fit(rows[:, 1], rows[:, 0], X=rows[:, 2:])
            signs.setdefault(label, []).append(model.effect()[0] * true > 0)
            if label == "right":  # The network's own answer when it is shown no covariates.
                law = model.masked_law(T=rows[:, 0].mean() + rows[:, 0].std() * np.array([-1, 1]))
                signs.setdefault("right_masked", []).append(np.diff(law.mean())[0] * true > 0)
        signs.setdefault("correlation", []).append(np.corrcoef(rows[:, :2].T)[0, 1] * true > 0)
    rows = estimate_rows({name: stats.share(own) for name, own in signs.items()}, len(sign))
    lab.save("traps", labelled(rows, truth_layer="synthetic"))


def priors(lab):
    published = configure("partial_graph_paper").prior
    found = {
        "laptop": evtype.Prior(),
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
    for step in (two_variables, traps, priors, knowledge, damage, *[benchmarks] * bool(lab.data)):
        step(lab)
    if lab.scale == "laptop":
        ship(lab.folder("shipped"), "partial_graph")


if __name__ == "__main__":
    main(run, "graphs", configs)
