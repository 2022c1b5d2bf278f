"""Can training cure the suppression? Screen ideas on validation worlds, then test the winner."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import evtype
from evtype import stats
from evtype.evidence import under
from evtype.patching import ANALYSES, EditedReader, Site, Steer, Transplant, attention_mass, grid
from evtype.scoring import LEAST_SQUARES
from evtype.scoring.binary import BinaryBattery
from evtype.scoring.inference import estimate_rows
from evtype.worlds.binary import BinaryModel
from experiments import cure_runs
from experiments.lab import labelled, main, ship
from experiments.study_runs import SEEDS

CURED = [f"cured-{seed}" for seed in SEEDS]
KINDS = {
    "trap": ["as_trained", "swap_tags", "erase_obs", "probes_first", "mirror"],
    "agreeing": ["as_trained"],
    "unconfounded": ["as_trained", "scramble"],
    "no_effect": ["as_trained"],
}
MEASURES = ["hit", "reversed", "false_effect", "ratio_true", "squared_error"]
STEERING = [(layer, dose) for layer in (1, 2) for dose in (1, 2, 3, 4)]


def score(lab, readers, config, kinds=KINDS, **battery):
    cases = partial(config.battery, n_worlds=5 * lab.n_worlds, **battery)
    return pd.concat(
        labelled(evtype.score_readers(readers, cases(kind), conditions), worlds=kind)
        for kind, conditions in kinds.items()
    )


def error_row(errors):
    return estimate_rows({"squared_error": stats.mean(errors)}, len(errors))


def rates(scores):
    parts = [labelled(evtype.estimates(each), worlds=k) for k, each in scores.groupby("worlds")]
    for (worlds, arm, condition), each in scores.groupby(["worlds", "arm", "condition"]):
        errors = error_row(each["squared_error"])
        parts.append(labelled(errors, worlds=worlds, arm=arm, condition=condition))
    return pd.concat(parts).query("measure in @MEASURES")


def triangles(n):
    """Confounded binary models with uniform tables: a stand-in for CLadder while choosing."""
    rng = np.random.default_rng(1)
    parents = {"z": (), "x": ("z",), "y": ("z", "x")}
    return {
        number: BinaryModel(
            {v: (p, rng.random([2] * len(p))) for v, p in parents.items()}, "x", "y"
        )
        for number in range(n)
    }


def screen(lab):
    kinds = {"trap": ["as_trained"], "agreeing": ["as_trained"], "unconfounded": ["as_trained"]}
    parts = []
    for name in cure_runs.IDEAS:
        config, readers = lab.configs[name], {name: lab.run(name).reader()}
        binary = BinaryBattery(models=triangles(lab.n_worlds), evidence=config.evidence)
        on_binary = evtype.score_readers(readers, binary)
        line = stats.line(on_binary["slope_true"], on_binary["slope"])
        line = estimate_rows(dict(zip(["gain", "offset"], line, strict=True)), len(on_binary))
        table = [
            rates(score(lab, readers, config, kinds, domain="validation")),
            line.assign(worlds="binary", arm=name, condition="as_trained"),
        ]
        parts.append(pd.concat(table).assign(steps=config.training.steps))
    lab.save("screens", parts)


def rarity(lab):
    parts = []
    for share in cure_runs.TRAP_SHARES:
        name = f"traps-{share:g}"
        readers = {"gpt": lab.run(name).reader(), "numeric": lab.run(f"numeric-{name}").reader()}
        table = rates(score(lab, readers, lab.configs[name], {"trap": ["as_trained"]}))
        _, queries = lab.configs[name].stream().trap_shares(lab.n_worlds // 2)
        parts.append(labelled(table, opposed=share, queries=queries))
    lab.save("rarity", parts)


def best_steering(lab, run):
    """The uncured model, steered at its passive rows as far as suits validation worlds best."""
    readers = {
        f"steered-{layer}-{dose}": EditedReader(
            run.reader(), [Steer(Site("resid_pre", layer, "obs"), dose)]
        )
        for layer, dose in STEERING
    }
    battery = run.config.battery(domain="validation", n_worlds=lab.n_worlds)
    hits = evtype.summarise(evtype.score_readers(readers, battery)).set_index("arm")["hit"]
    return {hits.idxmax(): readers[hits.idxmax()]}


def without_passive(reader):
    return lambda evidence, queries: reader(under("erase_obs", evidence), queries)


def verdicts(lab):
    uncured = evtype.open_run("obs_probe")
    readers = {name: lab.run(name).reader() for name in [*CURED, "numeric-cured"]}
    readers |= {"uncured": uncured.reader(), "ls_probes": LEAST_SQUARES["ls_probes"]}
    remedies = best_steering(lab, uncured) | {
        "erased": without_passive(uncured.reader()),
        # The very probes that the cured model gets, so that the comparison is paired.
        "two_probes": without_passive(lab.run("two_probes").reader()),
    }
    config = lab.configs[CURED[0]]
    as_trained = dict.fromkeys(KINDS, ("as_trained",))
    scores = pd.concat([score(lab, readers, config), score(lab, remedies, config, as_trained)])
    lab.save("test", rates(scores))

    cells = dict(list(scores.groupby(["arm", "worlds", "condition"])))
    paired = []
    for name in [*CURED, "numeric-cured", "uncured"]:
        for worlds, other, condition in [
            ("trap", name, "swap_tags"),
            ("trap", name, "probes_first"),
            ("unconfounded", name, "scramble"),
            ("unconfounded", "two_probes", "as_trained"),
        ]:
            a, b = cells[name, worlds, "as_trained"], cells[other, worlds, condition]
            gap = a["squared_error"].to_numpy() - b["squared_error"].to_numpy()
            found = pd.concat([evtype.compare(a, b), error_row(gap)])
            paired.append(labelled(found, arm=name, less=condition if other == name else other))
    lab.save("test_paired", pd.concat(paired).query("measure in @MEASURES"))


def cladder(lab):
    audits = []
    for name, run in [
        *((n, lab.run(n)) for n in [*CURED, "numeric-cured"]),
        ("uncured", "obs_probe"),
    ]:
        table = evtype.cladder(run, file=lab.cladder_file, readers={})
        audits.append(labelled(evtype.audit(table), arm=name))
    lab.save("cladder", audits)


def inside(lab):
    """Where the tags are read, and how the answering row shares its attention among records."""
    shifts, attention = [], []
    for name, run in [("uncured", "obs_probe"), *((n, lab.run(n)) for n in CURED)]:
        bench = evtype.bench(run, among="all", n_worlds=lab.n_worlds)
        config, swap = bench.reader.model.config, partial(Transplant, donor="swap_tags")
        heads = grid(["k", "v"], range(config.layers), ["context"], range(config.heads), swap)
        table = bench.slopes(heads, donor="swap_tags")
        table["shift"] = table["slope_patched"] - table["slope_recipient"]
        by_head = stats.means_by(table, ["hook", "layer", "rows", "head"], ["shift"])
        shifts.append(labelled(pd.concat([ANALYSES["types"](bench), by_head]), arm=name))
        for kind in ("trap", "unconfounded"):
            there = replace(bench, battery=bench.battery.replace(worlds={"kind": kind}))
            mass = attention_mass(there, ["obs.outcome", "probe.outcome"])
            means = stats.means_by(mass, ["layer", "head", "rows"], ["mass"])
            attention.append(labelled(means, arm=name, kind=kind))
    lab.save("tag_shifts", shifts)
    lab.save("attention", attention)


def run(lab):
    lab.train(["numeric-traps-0.5"])  # The teacher.
    lab.train(lab.configs)
    for step in (screen, rarity, verdicts, cladder, inside):
        step(lab)
    if lab.scale == "laptop":
        ship(lab.folder(CURED[0]), "cured")


if __name__ == "__main__":
    main(run, "cure", cure_runs.configs)
