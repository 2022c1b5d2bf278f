"""Training on positive effects only, against training on both signs."""

from experiments.lab import contrasts, labelled, main
from experiments.study_runs import MAIN

SIGNS = ("positive", "balanced")


def run(lab):
    names = [f"{signs}-{arm}" for signs in SIGNS for arm in MAIN]
    lab.train(names)
    panels, paired = [], []
    for tested in SIGNS:
        tables = [
            lab.panel(name, signs=tested).query("arm in ['model', 'always_positive']")
            for name in names
        ]
        panels += [labelled(table, test_signs=tested) for table in tables]
        scores = {name: lab.score(name, worlds={"signs": tested}) for name in names}
        paired += contrasts(
            scores, [(f"balanced-{arm}", f"positive-{arm}") for arm in MAIN], test_signs=tested
        )
    lab.save("signs", panels)
    lab.save("signs_paired", paired)


if __name__ == "__main__":
    main(run)
