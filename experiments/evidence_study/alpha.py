"""More interventional training: does it mend the direction of the answers, or only their size?"""

import pandas as pd

import evtype
from evtype import stats
from evtype.scoring.inference import estimate_rows
from experiments.lab import contrasts, labelled, main
from experiments.study_runs import ALPHAS


def run(lab):
    names = {f"alpha-{alpha:g}": alpha for alpha in ALPHAS}
    lab.train(names)
    scores = {name: lab.score(name) for name in names}
    lab.save(
        "alpha",
        [
            labelled(evtype.estimates(scores[name]), run=name, alpha=alpha)
            for name, alpha in names.items()
        ],
    )
    losses = pd.Series(
        {name: pd.read_csv(lab.folder(name) / "metrics.csv")["loss"].iloc[-1] for name in names}
    )
    spread = losses.max() / losses.min() - 1
    loss_row = estimate_rows({"loss_spread": stats.Estimate(spread, spread, spread)}, len(losses))
    lab.save(
        "alpha_paired",
        [*contrasts(scores, [("alpha-1", name) for name in list(names)[:-1]]), loss_row],
    )


if __name__ == "__main__":
    main(run)
