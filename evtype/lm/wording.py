"""Evidence and queries as plain English, for language models that were not trained here."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from evtype.evidence import Evidence, Queries
from evtype.lm.prompts import cell_order
from evtype.lm.tokenizer import Format
from evtype.worlds import NAMES

# Numbers are written as whole counts of the resolution, which keeps them short in any tokenizer.
FORM = Format()
CANDIDATES = np.arange(-FORM.max_count, FORM.max_count + 1)


@dataclass(frozen=True)
class Wording:
    """`{first}` is the record's first cell, which in an experiment is the one that was set."""

    opening: str
    passive: str
    experiment: str


WORDINGS = {
    "table": Wording(
        opening="Records of one system. In an experiment the first variable was set by hand.\n",
        passive="observation: {first}, {rest}\n",
        experiment="experiment: {first}, {rest}\n",
    ),
    "prose": Wording(
        opening="We studied one system. Sometimes we only watched, and sometimes we intervened.\n",
        passive="We only watched, and saw {first}, and {rest}.\n",
        experiment="We intervened to set {first}, and then {rest}.\n",
    ),
}


def counts(values: np.ndarray) -> Int[np.ndarray, "..."]:
    return np.rint(values / FORM.resolution).clip(CANDIDATES[0], CANDIDATES[-1]).astype(int)


def completions(evidence: Evidence, queries: Queries, wording: Wording) -> list[list[str]]:
    """For each query of the first context: the prompt, completed with each candidate number."""
    names = [NAMES[name].upper() for name in evidence.names[0]]
    context = wording.opening
    for values, order, is_passive in zip(
        counts(evidence.values[0]),
        cell_order(evidence, FORM)[0],
        evidence.is_passive[0],
        strict=True,
    ):
        first, *rest = (f"{names[column]} = {values[column]}" for column in order)
        line = wording.passive if is_passive else wording.experiment
        context += line.format(first=first, rest=", ".join(rest))

    texts = []
    for value, outcome, seen in zip(
        counts(queries.value[0]), queries.outcome[0], queries.seen[0], strict=True
    ):
        # A query is one more record, which breaks off at the outcome.
        opening, _, _ = (wording.passive if seen else wording.experiment).partition("{rest}")
        asked = (
            opening.format(first=f"{names[evidence.cause[0]]} = {value}") + f"{names[outcome]} ="
        )
        # The comma keeps 1 from being taken for the start of 12.
        texts.append([f"{context}{asked} {number}," for number in CANDIDATES])
    return texts
