"""Edit a model's activations, and measure what that does to its answers.

In the examples, `bench` is `evtype.bench("obs_probe")`, and `pair_bench` is a bench with `pairs`.
`ANALYSES` holds the analyses of `evtype dissect` by name, each as a function of a bench.
"""

from evtype.patching.bench import Bench, NoWorlds
from evtype.patching.calibration import PairMeans, mean_activations, mean_direction
from evtype.patching.edits import (
    Apply,
    Hold,
    Knockout,
    Mean,
    Path,
    Read,
    Resample,
    Steer,
    Transplant,
    Within,
    Zero,
)
from evtype.patching.grids import grid, row_types
from evtype.patching.measures import attention_mass
from evtype.patching.pair_bench import PairBench
from evtype.patching.scans import ANALYSES
from evtype.patching.sites import Site
from evtype.patching.stored import Subspace
from evtype.patching.world_cache import EditedReader

__all__ = [
    "ANALYSES",
    "Apply",
    "Bench",
    "EditedReader",
    "Hold",
    "Knockout",
    "Mean",
    "NoWorlds",
    "PairBench",
    "PairMeans",
    "Path",
    "Read",
    "Resample",
    "Site",
    "Steer",
    "Subspace",
    "Transplant",
    "Within",
    "Zero",
    "attention_mass",
    "grid",
    "mean_activations",
    "mean_direction",
    "row_types",
]
