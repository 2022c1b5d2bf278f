"""Batches of causal models: how they are drawn, how they are sampled, and what is true of them."""

from evtype.worlds.declared import Declared
from evtype.worlds.draws import Domain, Draws, step_draws, world_draws
from evtype.worlds.family import Family, Kind
from evtype.worlds.model import NAMES, PASSIVE, Worlds, log_likelihood, pick, simulate
from evtype.worlds.sources import Source, draw_size, is_declared, load_worlds
from evtype.worlds.truth import Curves, correlation, effect, normalise, true_curves

__all__ = [
    "NAMES", "PASSIVE", "Curves", "Declared", "Domain", "Draws", "Family", "Kind", "Source",
    "Worlds", "correlation", "draw_size", "effect", "is_declared", "load_worlds", "log_likelihood",
    "normalise", "pick", "simulate", "step_draws", "true_curves", "world_draws",
]  # fmt: skip
