"""Edit a model's activations, and measure what that does to its causal answers."""

from evtype.patching.bench import Bench, NoWorlds
from evtype.patching.calibration import mean_activations, mean_direction
from evtype.patching.circuit import circuit_search
from evtype.patching.classifier import classify_sign
from evtype.patching.edits import (
    Hold,
    Knockout,
    Mean,
    Path,
    Read,
    Resample,
    Steer,
    Transplant,
    Variant,
    Zero,
)
from evtype.patching.engine import EditedReader
from evtype.patching.grids import grid, row_types
from evtype.patching.measures import attention_mass, divergence
from evtype.patching.scans import ANALYSES
from evtype.patching.sites import HOOKS, Site
from evtype.scoring import summarise_release

__all__ = [
    "ANALYSES",
    "HOOKS",
    "Bench",
    "EditedReader",
    "Hold",
    "Knockout",
    "Mean",
    "NoWorlds",
    "Path",
    "Read",
    "Resample",
    "Site",
    "Steer",
    "Transplant",
    "Variant",
    "Zero",
    "attention_mass",
    "circuit_search",
    "classify_sign",
    "divergence",
    "grid",
    "mean_activations",
    "mean_direction",
    "row_types",
    "summarise_release",
]  # fmt: skip
