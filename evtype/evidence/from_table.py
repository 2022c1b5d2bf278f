"""Contexts drawn from the rows of a user's table, scaled to look like the lab's."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from evtype.evidence.contexts import PROBE_SIZE
from evtype.evidence.records import Evidence, snap
from evtype.evidence.stream import QUERY_RANGE
from evtype.worlds import PASSIVE

CAUSE, OUTCOME = 0, 1
ENOUGH_PROBES = 30


@dataclass(frozen=True)
class TableRecords:
    """The cause and the outcome are the first two columns."""

    values: Float[np.ndarray, "row variable"]
    is_experiment: Bool[np.ndarray, " row"]
    has_passive: bool = True  # Enough of them to read.

    @property
    def is_binary(self) -> bool:
        return len(np.unique(self.values[:, CAUSE])) == 2

    def only(self, experiments: bool) -> TableRecords:
        """One kind of row, to be scaled on its own; all rows if a column would then be constant."""
        rows = self.is_experiment == experiments
        own = TableRecords(self.values[rows], self.is_experiment[rows])
        return own if np.ptp(own.values, axis=0).all() else self

    def grid(self, resolution: float) -> Float[np.ndarray, " value"]:
        """The scaled values of the cause to ask about, within the range of the rows."""
        if self.is_binary:
            return snap(np.array([-1.0, 1.0]), resolution)
        centre, spread = (part[CAUSE] for part in self.scale())
        scaled = (self.values[:, CAUSE] - centre) / spread
        grid = np.unique(snap(np.linspace(*QUERY_RANGE, 9), resolution))
        inside = (grid >= scaled.min()) & (grid <= scaled.max())
        return grid[inside if inside.sum() > 1 else np.abs(grid) <= 1]

    def groups(self, experiments: bool) -> list[Int[np.ndarray, " row"]]:
        """The rows of one kind; for a binary cause, split by arm."""
        rows = np.flatnonzero(self.is_experiment == experiments)
        arm = self.values[rows, CAUSE] * self.is_binary
        return [rows[arm == level] for level in np.unique(arm)]

    def scale(self) -> tuple[Float[np.ndarray, " variable"], Float[np.ndarray, " variable"]]:
        """The centre and spread when each kind, and each arm, weighs alike, as in a context."""
        weight = np.zeros(len(self.values))
        for groups in map(self.groups, (False, True)):
            for rows in groups:
                weight[rows] = 1 / len(rows) / len(groups)
        centre = np.average(self.values, 0, weight)
        spread = np.sqrt(np.average((self.values - centre) ** 2, 0, weight))
        if self.is_binary:  # So that its values are written exactly as -1 and 1.
            low, high = np.unique(self.values[:, CAUSE])
            centre[CAUSE], spread[CAUSE] = (high + low) / 2, (high - low) / 2
        return centre, spread


def draw_contexts(
    records: TableRecords,
    counts: tuple[int, int],
    n_variables: int,
    n_contexts: int,
    resolution: float,
    rng: np.random.Generator,
) -> Evidence:
    """With `counts` of passive rows and experiments. Columns of noise make up `n_variables`."""
    picks, (centre, spread) = [], records.scale()
    for experiments, count in zip((False, True), counts, strict=True):
        if count:
            groups = records.groups(experiments)
            if experiments and not records.is_binary:
                # Choosing by the value that was set biases nothing, and looks more like training.
                size = np.abs(records.values[groups[0], CAUSE] - centre[CAUSE]) / spread[CAUSE]
                usual = groups[0][(size >= PROBE_SIZE[0]) & (size <= PROBE_SIZE[1])]
                groups = [usual] if len(usual) >= ENOUGH_PROBES else groups
            drawn = np.stack([rng.choice(rows, (n_contexts, count)) for rows in groups])
            # Arms take turns, in a random order.
            turn = (np.arange(count) + rng.integers(2, size=(n_contexts, 1))) % len(groups)
            picks.append(np.take_along_axis(drawn, rng.permuted(turn, axis=1)[None], 0)[0])
    rows = np.hstack(picks)
    noise = rng.normal(size=(*rows.shape, n_variables - len(centre)))
    values = np.concatenate([(records.values[rows] - centre) / spread, noise], 2)
    # Each context names the columns afresh, so that no name's quirks survive the average.
    order = rng.random((n_contexts, n_variables)).argsort(1)
    cause, outcome = order.argsort(1)[:, [CAUSE, OUTCOME]].T
    return Evidence(
        values=snap(np.take_along_axis(values, order[:, None], 2), resolution),
        target=np.where(records.is_experiment[rows], cause[:, None], PASSIVE),
        record_id=np.broadcast_to(np.arange(rows.shape[1]), rows.shape),
        names=np.broadcast_to(np.arange(n_variables), order.shape),
        cause=cause,
        outcome=outcome,
    )
