"""Whether simpler models predict held-out rows of a user's table clearly better."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from evtype.effects.default import members, stacking, terms
from evtype.effects.design import Design
from evtype.effects.partial_graph.ancestry import CAUSE, OUTCOME

# Clearly worse in squared error: by a share of the plain fit's error or of the outcome's variance,
# and by this many standard errors.
OF_ERROR, OF_VARIANCE, CLEARLY = 0.5, 0.05, 3.0
DEEP_TREES = members.Trees(leaves=24, rate=0.2, doubt=4)


def held_out_errors(
    rows: Float[np.ndarray, "row column"],
    cluster: Int[np.ndarray, " row"],
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray],
    seed: int,
) -> Float[np.ndarray, "2 row"]:
    """The squared errors of `predict(context, queries)`, and of a blend of the default method's
    linear models and boosted trees. Each half of the rows is predicted from the other."""
    y, own = rows[:, OUTCOME].astype(float), np.zeros(len(rows))
    halves = stacking.folds(rows[:, CAUSE], 2, seed, pd.factorize(cluster)[0]) == [[0], [1]]
    for held in halves:
        own[held] = predict(rows[~held], rows[held])
    inputs, ones = pd.DataFrame(rows).drop(columns=OUTCOME).rename(columns=str), np.ones(len(y))
    design = Design.of(inputs)
    with stacking.side_by_side() as pool:
        about = (halves, design.groups, design.n_plain, pool)
        task = members.Task(design(inputs), ones[:, None], y, ones, *about)
        task = terms.with_terms(task, [*terms.clear_terms(task)])
        fits = stacking.nuisance_members(task)
        # Boosting from a line can stall before it finds an effect that needs several conditions.
        fits["deep"] = members.trees(task, fits["constant"], DEEP_TREES)
        plain = stacking.blend(task, fits)[0][0]
    return (np.stack([own, plain]) - y) ** 2


def is_clearly_worse(errors: Float[np.ndarray, "2 row"], among: Bool[np.ndarray, " row"]) -> bool:
    own, plain = errors[:, among]
    is_clear = (own - plain).sum() > CLEARLY * (own - plain).std() * len(own) ** 0.5
    # Where both explain nearly all the variance, which is 1, a ratio means nothing.
    return bool(
        is_clear and (own - plain).mean() > np.clip(OF_ERROR * plain.mean(), 1e-3, OF_VARIANCE)
    )
