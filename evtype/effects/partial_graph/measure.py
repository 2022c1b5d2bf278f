"""Score a partial-graph network on fresh tasks, and ask how far a prior is from conditioning."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import pandas as pd
import scipy
import torch

from evtype.effects.partial_graph.ancestry import CAUSE, OUTCOME
from evtype.effects.partial_graph.network import answers
from evtype.effects.partial_graph.prior import Prior
from evtype.effects.partial_graph.stacked import Network
from evtype.effects.partial_graph.tasks import TaskConfig, Tasks, TaskStream, with_knowledge

KNOWLEDGE = (("right", 0.0), ("unknown", 0.0), ("wrong", 0.0))


def first_tasks(stream: TaskStream, n_tasks: int) -> Iterator[Tasks]:
    for tasks in map(stream.at, count()):
        yield tasks[:n_tasks]
        if (n_tasks := n_tasks - len(tasks)) <= 0:
            return


@torch.inference_mode()
def under_knowledge(
    model: Network,
    stream: TaskStream,
    n_tasks: int,
    kinds: Sequence[tuple[str, float]] = KNOWLEDGE,
) -> pd.DataFrame:
    """A row for each task and kind of knowledge, in units of the context's outcomes."""
    parts, done = [], 0
    for tasks in first_tasks(stream, n_tasks):
        for kind, rate in kinds:
            bars = model(with_knowledge(tasks, kind, rate, stream.config.relation == "ancestry"))
            y = answers(tasks, bars)
            measures = {
                "nll": -bars.log_density(y),
                "squared_error": (bars.moments()[0] - y).square(),
                "coverage": ((bars.cdf(y) - 0.5).abs() <= 0.45).float(),
            }
            found = {name: each.mean(1).cpu().numpy() for name, each in measures.items()}
            about = {"task": done + np.arange(len(tasks)), "knowledge": kind, "rate": rate}
            parts.append(pd.DataFrame(about | found))
        done += len(tasks)
    return pd.concat(parts, ignore_index=True)


def intervention_gap(prior: Prior, n_worlds: int = 1000, seed: int = 0) -> pd.DataFrame:
    """For each world of a prior, how far setting a high treatment differs from observing one.

    Each world gives 500 rows of each kind, and the half with the higher treatment is compared.

    Args:
        prior: The distribution of worlds.
        n_worlds: How many worlds to draw.
        seed: The seed of the worlds.

    Returns:
        A row for each world. `p` is the Kolmogorov-Smirnov test's p-value for the two sets of
        outcomes, and `wasserstein` is their distance, in standard deviations of the outcome.

    Example:
        print(intervention_gap(evtype.Prior(), n_worlds=20)["wasserstein"].mean())
    """
    config = TaskConfig(rows=(500, 500), queries=500, cells=10**9, anywhere=0)
    stream = TaskStream(prior=prior, config=config, seed=seed, n_tasks=4, domain="test")
    rows = []
    for tasks in first_tasks(stream, n_worlds):
        for both in zip(tasks.context, tasks.queries, strict=True):
            cut = min(np.median(both[0][:, CAUSE]), np.nextafter(both[0][:, CAUSE].max(), -np.inf))
            seen, done = (each[each[:, CAUSE] > cut, OUTCOME] for each in both)
            if min(len(seen), len(done)):
                gap = scipy.stats.wasserstein_distance(seen, done)
                p = scipy.stats.ks_2samp(seen, done, method="asymp").pvalue
                rows.append({"p": p, "wasserstein": gap})
    return pd.DataFrame(rows)
