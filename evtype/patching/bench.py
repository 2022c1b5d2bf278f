"""A model with the worlds that it reverses: the setting of every patching experiment."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition, condition_name, under
from evtype.evidence.records import PerQuery
from evtype.models.reader import ModelReader
from evtype.patching.attribution import linearised_answers
from evtype.patching.cache import ActivationCache
from evtype.patching.edits import Read, Variant, edits_of, sole_donor, with_donor
from evtype.patching.engine import caches_for, edited_answers
from evtype.patching.plan import plan
from evtype.progress import Progress, silent
from evtype.scoring import Battery, EvalBatch, score_readers
from evtype.settings import choices

GUARD = 0.05
MIN_WORLDS = 5  # With fewer, a mean release is an anecdote and its interval is far too narrow.
MORE_WORLDS = "Patch every world with --among all, raise --n-worlds, or train the run for longer."
FIRST_COLUMNS = ["world", "hook", "layer", "rows", "release"]
COLUMNS = [
    "variant", "world", "slope_recipient", "slope_donor", "slope_patched", "hook", "layer", "rows",
    "head", "edit", "fixed", "recipient", "donor",
]  # fmt: skip
Among = Literal["reversed", "hit", "flat", "all"]
Method = Literal["exact", "gradient"]
ANSWERS_BY_METHOD = {"exact": edited_answers, "gradient": linearised_answers}


class NoWorlds(EvtypeError):
    """There are too few worlds to take a mean over."""


@dataclass(frozen=True)
class Bench:
    reader: ModelReader
    battery: Battery
    worlds: Sequence[int]
    progress: Progress = silent
    least: int = MIN_WORLDS  # That must pass the guard.

    @staticmethod
    def choose(
        reader: ModelReader,
        battery: Battery,
        among: Among = "reversed",
        progress: Progress = silent,
    ) -> "Bench":
        """Choose worlds by their verdict on one set of contexts, to patch them on another.

        On the same contexts, a world chosen for unlucky noise would seem released by any change.
        """
        require_one_of("verdict", among, choices(Among))
        worlds: Sequence[int] = range(battery.n_worlds)
        if among != "all":
            scores = score_readers({"model": reader}, battery, progress=progress)
            worlds = scores["world"][scores["verdict"] == among].tolist()
        if not worlds:
            raise NoWorlds(
                f"None of the {battery.n_worlds} worlds is {among}, so there is nothing to patch. "
                + MORE_WORLDS
            )
        return Bench(reader, battery.replace(context_set=battery.context_set + 1), worlds, progress)

    def batches(self, task: str) -> Iterator[EvalBatch]:
        done = 0
        for batch in self.battery.batches(self.worlds):
            self.progress(task, done, len(self.worlds))
            yield batch
            done += len(batch.ids)
        self.progress(task, done, len(self.worlds))

    def slopes(
        self,
        variants: Sequence[Variant],
        recipient: Condition = "as_trained",
        donor: Condition | None = None,
        method: Method = "exact",
    ) -> pd.DataFrame:
        """One row per variant and world, with every slope oriented so that positive is correct.

        A variant's donor is the one that its edits or `donor` name, and otherwise `zero`.
        """
        require_one_of("method", method, ANSWERS_BY_METHOD)
        variants = list(variants) if isinstance(variants, Iterable) else [variants]
        if not variants or not all(map(edits_of, variants)):
            raise EvtypeError("There is nothing to patch; give at least one edit for each variant.")
        donors = [sole_donor(variant, donor) for variant in variants]
        if recipient in donors:
            raise EvtypeError(
                f"The donor and the recipient are both {condition_name(recipient)}, so a patch "
                "would change nothing; choose another donor."
            )
        tables = []
        for each in dict.fromkeys(donors):
            own = {n: with_donor(variants[n], each) for n, d in enumerate(donors) if d == each}
            tables.append(self._slopes(own, recipient, each, method))
        labels = pd.DataFrame([describe(variant) for variant in variants], dtype=object)
        table = pd.concat(tables).sort_values(["variant", "world"], ignore_index=True)
        return table.join(labels, on="variant").assign(
            fixed=table.groupby("variant")["fixed"].transform(lambda f: set(f) in ({0}, {1})),
            recipient=condition_name(recipient),
            donor=[condition_name(donors[n]) for n in table["variant"]],
        )[COLUMNS]

    def _slopes(
        self, numbered: dict[int, Any], recipient: Condition, donor: Condition, method: Method
    ) -> pd.DataFrame:
        parts, variants = [], list(numbered.values())
        for batch in self.batches("Patching"):
            answers, outcomes = [], []
            evidence = under(recipient, batch.evidence)
            for cache in caches_for(self.reader, evidence, batch.queries, variants):
                edited = ANSWERS_BY_METHOD[method](cache, variants)
                ends = [self._unedited(cache, None), self._unedited(cache, donor)]
                answers.append(np.concatenate([ends, edited.double().cpu().numpy()]))
                outcomes.append([_fixed_release(cache, edits, donor) for edits in variants])
            own, other, *patched = (
                batch.slope(batch.curve(each)) * orientation(batch)
                for each in np.concatenate(answers, 1)
            )
            columns = {
                "variant": np.repeat(list(numbered), len(own)),
                "world": np.tile(batch.ids, len(variants)),
                "slope_recipient": np.tile(own, len(variants)),
                "slope_donor": np.tile(other, len(variants)),
                "slope_patched": np.concatenate(patched),
                "fixed": np.mean(outcomes, 0).repeat(len(own)),
            }
            parts.append(pd.DataFrame(columns))
        return pd.concat(parts)

    def _unedited(self, cache: ActivationCache, donor: Condition | None) -> PerQuery:
        if donor is None or donor in cache.prompts.tokens:
            return self.reader.answers(cache.trace(donor).logits, cache.evidence).value
        return self.reader(under(donor, cache.evidence), cache.queries).value

    def release(
        self,
        variants: Sequence[Variant],
        recipient: Condition = "as_trained",
        donor: Condition | None = None,
        method: Method = "exact",
    ) -> pd.DataFrame:
        """`slopes`, with R: how far each edit moves the slope towards the donor's."""
        return with_release(self.slopes(variants, recipient, donor, method), self.least)


def orientation(batch: EvalBatch) -> Float[np.ndarray, " world"]:
    return np.where(batch.slope_true < 0, -1.0, 1.0)


def _fixed_release(cache: ActivationCache, edits: Variant, donor: Condition) -> float:
    """0 or 1 if the wiring alone decides the result, whatever the weights; else NaN."""
    like, _, start, _ = plan(cache, edits_of(edits))
    return {None: 0, donor: 1}.get(like, np.nan) if start is None else np.nan


def describe(variant: Variant) -> dict[str, Any]:
    if isinstance(variant, Read):
        return {**describe(variant.edits[0]), "hook": "read"}
    edits = edits_of(variant)

    def joined(values: list[Any]) -> Any:
        distinct = list(dict.fromkeys(values))
        return distinct[0] if len(distinct) == 1 else "+".join(map(str, distinct))

    sites = {
        key: joined([getattr(e.site, key) for e in edits])
        for key in ("hook", "layer", "rows", "head")
    }
    return {**sites, "edit": joined([type(edit).__name__.lower() for edit in edits])}


def with_release(
    slopes: pd.DataFrame, least: int = MIN_WORLDS, keep_all: bool = False
) -> pd.DataFrame:
    """Set aside, and count, the worlds whose two unedited slopes are too close to divide by.

    With `keep_all` they stay with no release, and so do all worlds if too few pass.
    """
    gap = slopes["slope_donor"] - slopes["slope_recipient"]
    # Zeroing is meant to raise the slope. Between other conditions, either direction counts.
    rise = np.select(
        [slopes["donor"] == "zero", slopes["recipient"] == "zero"], [gap, -gap], gap.abs()
    )
    release = (slopes["slope_patched"] - slopes["slope_recipient"]) / gap
    passes, n_worlds = pd.Series(rise > GUARD, slopes.index), slopes["world"].nunique()
    n_passing = passes.groupby(slopes["variant"]).transform("sum")
    if (n_worlds if keep_all else n_passing.min()) < least:
        donor, recipient = slopes.loc[n_passing.idxmin(), ["donor", "recipient"]]
        raise NoWorlds(
            f"Too few worlds for a release, which needs {least}. Going from {recipient} to {donor} "
            f"must move the slope by more than {GUARD}, and does in {n_passing.min()} of "
            f"{n_worlds}. {MORE_WORLDS}"
        )
    table = slopes.assign(
        # Rounding leaves fixed variants at exactly 0 or 1, whatever the last bits of the sums were.
        release=release.mask(slopes["fixed"], release.round().abs()).where(
            passes & (n_passing >= least)
        ),
        worlds_set_aside=n_worlds - n_passing,
    )[passes | keep_all]
    return table[[*FIRST_COLUMNS, *table.columns.drop(FIRST_COLUMNS)]].reset_index(drop=True)
