"""The shipped partial-graph run: 1,000 queries on 1,000 rows, and the time spent on tasks."""

from functools import partial

import pandas as pd

import evtype
from evtype.effects import PartialGraph
from evtype.effects.synthetic import smooth_study
from experiments import RESULTS
from experiments.benchmarks.timing import race, save


def answer(study):
    model = PartialGraph("no confounding").fit(study.Y, study.T, X=study.X, inference=None)
    return model.law(study.X, T=study.T).mean()


if __name__ == "__main__":
    share = pd.read_csv(evtype.pretrained("partial_graph") / "metrics.csv")["batch_share"].mean()
    seconds = race({p: partial(answer, smooth_study(0, 1000, p=p)) for p in (5, 30)})
    rows = [{"covariates": p, "seconds": s, "batch_share": share} for p, s in seconds.items()]
    save(rows, RESULTS / "graphs_speed.csv")
