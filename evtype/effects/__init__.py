"""Estimators of a treatment's effect in your own table. `Stack` is the default.

In the examples, `y`, `t` and `x` are an outcome, a treatment and covariates, and `model` is an
estimator that was fitted to them. Names are imported on first use.
"""

lazy from evtype.effects.abduction.abhte import ABHTE, Baseline
lazy from evtype.effects.abduction.disco import DiscoSCM
lazy from evtype.effects.abduction.discocate import DiscoCATE
lazy from evtype.effects.abduction.trial import trial_protocol
lazy from evtype.effects.default.stack import Stack
lazy from evtype.effects.measurements import Study, effect_error
lazy from evtype.effects.partial_graph.estimator import PartialGraph
lazy from evtype.effects.partial_graph.measure import intervention_gap
lazy from evtype.effects.tables.cleaned import read_table

__all__ = [
    "ABHTE",
    "Baseline",
    "DiscoCATE",
    "DiscoSCM",
    "PartialGraph",
    "Stack",
    "Study",
    "effect_error",
    "intervention_gap",
    "read_table",
    "trial_protocol",
]
