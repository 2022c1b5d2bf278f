"""Knowledge of ancestry as a matrix. Entry [i, j] says whether i is upstream of j."""

import numpy as np
from jaxtyping import Bool, Float, Int

YES, UNKNOWN, NO = 1, 0, -1
CAUSE, OUTCOME = 0, 1  # The covariates follow.

Relation = Bool[np.ndarray, "*world node node"]
Matrix = Int[np.ndarray, "*world node node"]


def _then(first: Relation, second: Relation) -> Relation:
    return first.astype(np.float32) @ second.astype(np.float32) > 0


def reachable(edges: Relation) -> Relation:
    for _ in range((edges.shape[-1] - 1).bit_length()):
        edges = edges | _then(edges, edges)
    return edges


def closed(yes: Relation, no: Relation) -> Matrix:
    """Add what follows. If a is not upstream of d, nothing below a is upstream of any above d."""
    itself = np.eye(yes.shape[-1], dtype=bool)
    yes = reachable(yes)
    downwards = (yes | itself).mT
    return _matrix(yes, _then(_then(downwards, no | itself), downwards))


def _matrix(yes: Relation, no: Relation) -> Matrix:
    return np.where(yes, YES, np.where(no, NO, UNKNOWN))


def hidden(matrix: Matrix, unknown: Relation, is_ancestry: bool = True) -> Matrix:
    """Forget these entries, and keep whatever the others still imply."""
    yes, no = (matrix == YES) & ~unknown, (matrix == NO) & ~unknown
    if is_ancestry:
        return closed(yes, no)
    return _matrix(yes, no | yes.mT | np.eye(matrix.shape[-1], dtype=bool))


def flipped(matrix: Matrix, chance: float, uniform: Float[np.ndarray, "... node node"]) -> Matrix:
    """Wrong entries, which need not be consistent with each other."""
    return np.where((uniform < chance) & ~np.eye(matrix.shape[-1], dtype=bool), -matrix, matrix)
