"""The default model against a larger one, on the same worlds."""

import pandas as pd

import evtype
from evtype import stats
from experiments.lab import contrasts, labelled, main

PAIRS = [("large-obs_probe", "obs_probe"), ("large-probe", "probe")]


def run(lab):
    names = [name for pair in PAIRS for name in pair]
    lab.train(names)
    scores = {name: lab.score(name) for name in names}
    lab.save("size", [lab.panel(large) for large, _ in PAIRS])

    tables = contrasts(scores, [*PAIRS, ("large-obs_probe", "large-probe")])
    counts = [
        n
        for large, _ in PAIRS
        for n in ((scores[large]["verdict"] == "reversed").sum(), lab.n_worlds)
    ]
    tables[-1].loc[tables[-1]["measure"] == "reversed", "fisher_p"] = stats.fisher(*counts)
    tables += [
        labelled(evtype.agreement(scores[a], scores[b]), first=a, second=b) for a, b in PAIRS
    ]
    lab.save("size_paired", tables)

    turnover = [
        pd.DataFrame(
            {"run": small, "small": scores[small]["verdict"], "large": scores[large]["verdict"]}
        )
        for large, small in PAIRS
    ]
    lab.save(
        "size_turnover", pd.concat(turnover).value_counts(sort=False).rename("worlds").reset_index()
    )


if __name__ == "__main__":
    main(run)
