"""A model with the worlds that it reverses: the setting of every patching experiment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition, condition_name, under
from evtype.lm.reader import ModelReader
from evtype.patching.attribution import linearised_answers
from evtype.patching.edits import Read, Variant, edits_of
from evtype.patching.engine import edited_answers, scenes_for
from evtype.patching.plan import plan
from evtype.patching.scene import Scene
from evtype.progress import Progress, silent
from evtype.scoring import Battery, Case, by_world_within, score_readers
from evtype.settings import choices

GUARD = 0.05
Among = Literal["reversed", "hit", "flat", "all"]
Method = Literal["exact", "gradient"]
METHODS = {"exact": edited_answers, "gradient": linearised_answers}


class NoWorlds(EvtypeError):
    """There is no world to take a mean over."""


@dataclass(frozen=True)
class Bench:
    reader: ModelReader
    battery: Battery
    worlds: Sequence[int]
    progress: Progress = silent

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
                f"None of the {battery.n_worlds} worlds is {among}, so there is nothing to patch; "
                "try more worlds, another verdict, or a run trained for longer."
            )
        return Bench(reader, battery.replace(context_set=battery.context_set + 1), worlds, progress)

    def cases(self, task: str) -> Iterator[Case]:
        done = 0
        for case in self.battery.cases(self.worlds):
            self.progress(task, done, len(self.worlds))
            yield case
            done += len(case.ids)
        self.progress(task, done, len(self.worlds))

    def slopes(
        self,
        variants: Sequence[Variant],
        recipient: Condition = "as_trained",
        donor: Condition = "zero",
        method: Method = "exact",
    ) -> pd.DataFrame:
        """One row per variant and world, with every slope oriented so that positive is correct."""
        require_one_of("method", method, METHODS)
        if not variants or not all(map(edits_of, variants)):
            raise EvtypeError("There is nothing to patch; give at least one edit for each variant.")
        parts, outcomes = [], []
        for case in self.cases("Patching"):
            answers = []
            evidence = under(recipient, case.evidence)
            for scene in scenes_for(self.reader, evidence, case.queries, variants):
                edited = METHODS[method](scene, variants)
                with torch.no_grad():
                    ends = [
                        self.reader.readout.read(scene.trace(d).logits)[0] for d in (None, donor)
                    ]
                    outcomes.append([_fixed_release(scene, variant, donor) for variant in variants])
                answers.append(torch.cat([torch.stack(ends), edited]).double().cpu().numpy())
            own, other, *patched = (
                case.slope(case.curve(each)) * orientation(case)
                for each in np.concatenate(answers, 1)
            )
            columns = {
                "variant": np.arange(len(variants)).repeat(len(own)),
                "world": np.tile(case.ids, len(variants)),
                "slope_recipient": np.tile(own, len(variants)),
                "slope_donor": np.tile(other, len(variants)),
                "slope_patched": np.concatenate(patched),
            }
            parts.append(pd.DataFrame(columns))
        labels = pd.DataFrame([describe(variant) for variant in variants], dtype=object)
        labels["fixed"] = [set(seen) in ({0}, {1}) for seen in zip(*outcomes, strict=True)]
        table = by_world_within(pd.concat(parts), ["variant"]).join(labels, on="variant")
        return table.assign(recipient=condition_name(recipient), donor=condition_name(donor))

    def release(
        self,
        variants: Sequence[Variant],
        recipient: Condition = "as_trained",
        donor: Condition = "zero",
        method: Method = "exact",
    ) -> pd.DataFrame:
        """`slopes`, with R: how far each edit moves the slope towards the donor's."""
        return with_release(self.slopes(variants, recipient, donor, method))


def orientation(case: Case) -> Float[np.ndarray, " world"]:
    return np.where(case.slope_true < 0, -1.0, 1.0)


def _fixed_release(scene: Scene, variant: Variant, donor: Condition) -> int | None:
    """0 or 1 if the wiring alone decides the result, whatever the weights."""
    like, _, row, _ = plan(scene, edits_of(variant))
    return {None: 0, donor: 1}.get(like) if row is None else None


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


FIRST_COLUMNS = ["world", "hook", "layer", "rows", "release"]


def with_release(slopes: pd.DataFrame) -> pd.DataFrame:
    """Set aside, and count, the worlds whose two unedited slopes are too close to divide by."""
    gap = slopes["slope_donor"] - slopes["slope_recipient"]
    # Zeroing is meant to raise the slope. Between other conditions, either direction counts.
    rise = np.select(
        [slopes["donor"] == "zero", slopes["recipient"] == "zero"], [gap, -gap], gap.abs()
    )
    release = (slopes["slope_patched"] - slopes["slope_recipient"]) / gap
    # Rounding leaves fixed cells at exactly 0 or 1, whatever the last bits of the sums were.
    table = slopes.assign(release=release.mask(slopes["fixed"], release.round().abs()))[
        rise > GUARD
    ]
    n_worlds = slopes["world"].nunique()
    if table.empty:
        donor, recipient = slopes["donor"].iloc[0], slopes["recipient"].iloc[0]
        raise NoWorlds(
            f"No world passes the guard: in none of the {n_worlds} does going from {recipient} to "
            f"{donor} move the slope by more than {GUARD}, so there is no release to measure. "
            "Try more worlds, another donor, or a run trained for longer."
        )
    table = table.assign(worlds_set_aside=n_worlds - table["world"].nunique())
    return table[[*FIRST_COLUMNS, *table.columns.drop(FIRST_COLUMNS)]].reset_index(drop=True)
