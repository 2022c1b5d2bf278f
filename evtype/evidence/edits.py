"""Conditions: pure functions from the evidence as trained to edited evidence."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence.contexts import SPARE_PASSIVE, EvidenceConfig
from evtype.evidence.records import PER_RECORD, Evidence, Spare, Values
from evtype.worlds import PASSIVE

# The name of a built-in condition, or a function of your own.
Condition = str | Callable[[Evidence], Evidence]


def _spare(evidence: Evidence) -> Spare:
    if evidence.spare is None:
        raise EvtypeError(
            "This condition needs further records from the same worlds; use a Battery's evidence."
        )
    return evidence.spare.records


def _keep(evidence: Evidence, mask: Bool[np.ndarray, "context record"]) -> Evidence:
    return evidence.reorder(mask.nonzero()[1].reshape(len(evidence), -1))


def _join(first: Evidence, second: Evidence) -> Evidence:
    both: dict[str, Any] = {
        name: np.hstack([getattr(first, name), getattr(second, name)]) for name in PER_RECORD
    }
    return replace(first, **both)


def _replace_passive(evidence: Evidence, values: Values | float) -> Evidence:
    return replace(
        evidence, values=np.where(evidence.is_passive[..., None], values, evidence.values)
    )


def dose(evidence: Evidence, n: int) -> Evidence:
    """Exactly `n` passive records: the first of the context's own, and fresh ones put in front."""
    kept = _keep(evidence, ~evidence.is_passive | (evidence.is_passive.cumsum(1) <= n))
    missing = n - kept.n_passive
    if not missing:
        return kept
    shape = (len(evidence), missing)
    fresh = replace(
        evidence,
        values=_spare(evidence).passive[:, :missing],
        target=np.full(shape, PASSIVE),
        record_id=np.broadcast_to(-1 - np.arange(missing), shape),
    )
    return _join(fresh, kept)


def double_probes(evidence: Evidence) -> Evidence:
    record_id = evidence.record_id + evidence.record_id.shape[1]
    repeats = replace(evidence, values=_spare(evidence).repeats, record_id=record_id)
    return _join(evidence, _keep(repeats, ~evidence.is_passive))


def scrambled(evidence: Evidence, keys: Values) -> Evidence:
    """Sort each column of the passive records by random keys: the same values, no association."""
    keys = np.where(evidence.is_passive[..., None], keys, np.inf)
    shuffled = np.take_along_axis(evidence.values, keys.argsort(1), 1)
    rank = np.maximum(evidence.is_passive.cumsum(1) - 1, 0)
    return _replace_passive(evidence, np.take_along_axis(shuffled, rank[..., None], 1))


def swap_tags(evidence: Evidence) -> Evidence:
    """The same numbers, but passive records are called probes, and probes passive."""
    return replace(evidence, target=np.where(evidence.is_passive, evidence.cause[:, None], PASSIVE))


def mirror(evidence: Evidence) -> Evidence:
    """Negate the outcome in passive records, which turns their correlation round."""
    is_outcome = np.arange(evidence.values.shape[2]) == evidence.outcome[:, None, None]
    return _replace_passive(evidence, np.where(is_outcome, -evidence.values, evidence.values))


CONDITIONS: dict[str, Callable[[Evidence], Evidence]] = {
    "as_trained": lambda e: e,
    "erase_obs": partial(dose, n=0),
    "double_probes": double_probes,
    "add_obs": lambda e: dose(e, e.n_passive + 4),
    "same": lambda e: e,
    "scramble": lambda e: scrambled(e, _spare(e).keys),
    "cross": lambda e: _replace_passive(e, _spare(e).foreign),
    "zero": lambda e: _replace_passive(e, 0.0),
    "swap_tags": swap_tags,
    "probes_first": lambda e: e.reorder(e.is_passive.argsort(axis=1, kind="stable")),
    "mirror": mirror,
    "other_world": lambda e: replace(e, values=_spare(e).foreign),
    **{f"obs_{n}": partial(dose, n=n) for n in range(1, SPARE_PASSIVE + 1)},
}
# The fewest passive records, probes, and records of any kind that give a condition something to do.
NEEDS = {
    **dict.fromkeys(["erase_obs", "cross", "zero", "mirror"], (1, 0, 1)),
    **dict.fromkeys(["swap_tags", "other_world"], (0, 0, 1)),
    "scramble": (2, 0, 2),
    "double_probes": (0, 1, 1),
    "probes_first": (1, 1, 2),
}


def acts_on(condition: str, records: Evidence | EvidenceConfig) -> bool:
    present = (records.n_passive, records.n_probes, records.n_passive + records.n_probes)
    return all(np.greater_equal(present, NEEDS.get(condition, 0)))


def under(condition: Condition, evidence: Evidence) -> Evidence:
    """The evidence under a condition. Conditions replace each other; they do not stack."""
    original = evidence if evidence.original is None else evidence.original
    if callable(condition):
        # It gets a copy, since an edit made in place would reach every other condition.
        edited = _checked(condition(deepcopy(original)), original, condition_name(condition))
    else:
        require_one_of("condition", condition, CONDITIONS)
        if not acts_on(condition, original):
            raise EvtypeError(
                f"The condition {condition} would change nothing in contexts of "
                f"{original.n_passive} passive records and {original.n_probes} probes; leave it "
                "out, or give a run that has the records it edits, such as obs_probe."
            )
        edited = CONDITIONS[condition](original)
    return replace(edited, original=original)


def _checked(edited: object, original: Evidence, name: str) -> Evidence:
    if not isinstance(edited, Evidence):
        raise EvtypeError(
            f"The edit {name} returned {type(edited).__name__}; it must return evidence, such as "
            "dataclasses.replace(evidence, values=...)."
        )
    if (shape := edited.values.shape)[::2] != original.values.shape[::2]:
        raise EvtypeError(
            f"The edit {name} gave values of shape {shape}. Keep all {len(original)} contexts and "
            "their variables, and pick records with `reorder`."
        )
    if not np.isfinite(edited.values).all():
        raise EvtypeError(f"The edit {name} gave values that are not finite; drop such records.")
    return edited


def condition_name(condition: Condition) -> str:
    return condition if isinstance(condition, str) else getattr(condition, "__name__", "custom")


def standard_conditions(config: EvidenceConfig) -> list[str]:
    """The erasure, dose, content and control conditions that mean something for this evidence."""
    names = [
        *("as_trained", "erase_obs", "double_probes"),
        *["add_obs"] * (not config.n_passive),
        *("obs_1", "obs_2", "obs_4", "obs_8"),
        *["same"] * bool(config.n_passive),
        *("scramble", "cross", "zero", "swap_tags", "probes_first", "mirror"),
    ]
    return [name for name in names if acts_on(name, config)]
