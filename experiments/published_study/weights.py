"""The weight of a passive record: over training, by the share of traps, and after the cure."""

import pandas as pd

import evtype
from experiments import published_runs
from experiments.lab import labelled, main
from experiments.published_runs import TRAP_LEVELS
from experiments.study_runs import seeded
from experiments.targets import losses

COUNTS = [(4, 2), (2, 2), (4, 4), (8, 2), (8, 8)]
KINDS = ("trap", "agreeing", "unconfounded")


def verdicts(lab, run, **options):
    return evtype.summarise(evtype.score(run, n_worlds=lab.n_worlds, **options))


def over_training(lab):
    """Does the model first follow the experiments, and lose that as it learns to read the rest?"""
    rates, weights, releases = [], [], []
    for recipe in published_runs.recipes():
        for seed in lab.seeds:
            run, about = lab.run(seeded(recipe, seed)), {"recipe": recipe, "seed": seed}
            conditions = ["as_trained", "erase_obs"]
            rates.append(
                labelled(verdicts(lab, run, snapshots=True, conditions=conditions), **about)
            )
            table = evtype.weigh(run, worlds="trap", snapshots=True, n_worlds=lab.n_worlds, n_rep=4)
            weights.append(labelled(table.query("disagreement == 'all'"), **about))
            if recipe == "short":
                site = {
                    "hooks": "read",
                    "rows": "obs",
                    "donor": "mirror",
                    "among": "all",
                    "n_rep": 2,
                }
                table = evtype.patch(
                    run, snapshots=True, n_worlds=max(5, lab.n_worlds // 2), **site
                )
                releases.append(labelled(evtype.summarise_release(table), **about))
    lab.save("training_verdicts", rates)
    lab.save("training_weights", weights)
    lab.save("training_releases", releases)


def recipe_losses(lab):
    """A recipe that reverses less may only have learned less."""
    rows = [
        {"recipe": recipe, "seed": seed, "loss": losses(lab, lab.run(seeded(recipe, seed))).mean()}
        for recipe in published_runs.recipes()
        for seed in lab.seeds
    ]
    lab.save("training_losses", pd.DataFrame(rows), digits=5)


def by_trap_share(lab):
    """The GPT and the numeric network on the same streams. The last level is the cure."""
    rates, weights = [], []
    for level in TRAP_LEVELS:
        for seed in lab.seeds:
            name = seeded(level, seed)
            _, share = lab.configs[name].stream().trap_shares(lab.n_worlds)
            for network, run in {
                "gpt": lab.run(name),
                "numeric": lab.run(f"numeric-{name}"),
            }.items():
                about = {"level": level, "trap_queries": share, "seed": seed, "network": network}
                weights.append(labelled(evtype.weigh(run, n_worlds=lab.n_worlds), **about))
                rates += [labelled(verdicts(lab, run, worlds=k), **about, kind=k) for k in KINDS]
    lab.save("share_weights", weights)
    lab.save("share_verdicts", rates)


def by_counts(lab):
    """The same weights, shown other numbers of records, and averaged over more contexts."""
    runs = {
        (n, "published", s): lab.run(seeded(n, s))
        for n in ("obs_probe", "cured")
        for s in lab.seeds
    }
    runs |= {(name, "query_first", 0): name for name in ("obs_probe", "cured")}
    rates, weights = [], []
    for (name, order, seed), run in runs.items():
        about = {"run": name, "order": order, "seed": seed}
        for passive, probes in COUNTS[: 2 if lab.scale == "tiny" else None]:
            counts = {"passive": passive, "probes": probes}
            rates.append(labelled(verdicts(lab, run, **counts), **about, n_rep=8))
            table = evtype.weigh(run, worlds="trap", n_worlds=lab.n_worlds, n_rep=4, **counts)
            weights.append(labelled(table.query("disagreement == 'all'"), **about))
        many = verdicts(lab, run, n_rep=64, passive=4, probes=2)
        rates.append(labelled(many, **about, n_rep=64))
    lab.save("count_verdicts", rates)
    lab.save("count_weights", weights)
    shipped = [evtype.weigh(name, n_worlds=lab.n_worlds) for name in ("obs_probe", "cured")]
    lab.save("query_first_weights", pd.concat(shipped))


def run(lab):
    names = ("obs_probe", *TRAP_LEVELS, *published_runs.recipes())
    lab.train([seeded(name, seed) for name in names for seed in lab.seeds])
    for step in (over_training, recipe_losses, by_trap_share, by_counts):
        step(lab)


if __name__ == "__main__":
    main(run, "published", published_runs.configs)
