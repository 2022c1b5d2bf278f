"""A model with the worlds that it reverses: the setting of every patching experiment."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition, condition_name, under
from evtype.evidence.records import PerQuery
from evtype.formats.layout import parse_rows
from evtype.models.network import Network
from evtype.patching.cache import Needs
from evtype.patching.engine import needs_of
from evtype.patching.task import (
    Method,
    Task,
    as_variants,
    describe,
    fixed_share,
    metered,
    patched_values,
    steps_of,
)
from evtype.patching.variants import DEFAULT_DONOR, Variant, with_donor
from evtype.patching.world_cache import TokenReader, WorldCache, caches
from evtype.progress import Progress, silent
from evtype.scoring import Battery, EvalBatch, score_readers
from evtype.settings import choices

GUARD = 0.05
MIN_WORLDS = 5  # With fewer, a mean release is an anecdote and its interval is far too narrow.
MORE_WORLDS = "Patch every world with --among all, raise --n-worlds, or train the run for longer."
FIRST_COLUMNS = ["world", "hook", "layer", "rows", "release"]
COLUMNS = [
    "variant", "world", "slope_recipient", "slope_donor", "slope_patched", "hook", "layer", "rows",
    "head", "neuron", "sender", "edit", "fixed", "recipient", "donor",
]  # fmt: skip
Among = Literal["reversed", "hit", "flat", "all"]


class NoWorlds(EvtypeError):
    """Too few worlds are left to take a mean over, as when a model reverses hardly any.

    Example:
        try:
            evtype.bench("obs", among="hit", n_worlds=2)
        except NoWorlds as error:
            print(error)
    """


@dataclass(frozen=True)
class Bench(Task):
    """A model with the worlds to patch it on. `evtype.bench` makes one from a run.

    Args:
        reader: The model, such as `evtype.open_run("obs_probe").reader()`.
        battery: How the worlds and their contexts are drawn.
        worlds: The numbers of the battery's worlds to patch.
        progress: A function that is told a task's name, the work done and the work in all.
        least: How many worlds the donor must change enough, for a release to be given.

    Example:
        Bench(evtype.open_run("obs_probe").reader(), evtype.Battery(), worlds=range(20))
    """

    reader: TokenReader
    battery: Battery
    worlds: Sequence[int]
    progress: Progress = silent
    least: int = MIN_WORLDS
    # The scans that several analyses of `dissect` share.
    scanned: dict[Any, pd.DataFrame] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    unit, own, usual_donor = "world", "as_trained", DEFAULT_DONOR

    @staticmethod
    def choose(
        reader: TokenReader,
        battery: Battery,
        among: Among = "reversed",
        progress: Progress = silent,
    ) -> Bench:
        """Choose worlds by their verdict on one set of contexts, to patch them on another.

        On the same contexts, a world chosen for unlucky noise would seem released by any change.

        Args:
            reader: The model.
            battery: The worlds to choose from.
            among: The verdict to keep: `reversed`, `hit`, `flat` or `all`.
            progress: A function that is told a task's name, the work done and the work in all.

        Example:
            Bench.choose(bench.reader, evtype.Battery(n_worlds=20), among="flat")
        """
        require_one_of("verdict", among, choices(Among))
        worlds: Sequence[int] = range(battery.n_worlds)
        if among != "all":
            scores = score_readers({"model": reader}, battery, progress=progress)
            worlds = scores["world"][scores["verdict"] == among].tolist()
        if not worlds:
            raise NoWorlds(
                f"None of the {battery.n_worlds} worlds has the verdict `{among}`, so there is "
                "nothing to patch. " + MORE_WORLDS
            )
        return Bench(reader, battery.replace(context_set=battery.context_set + 1), worlds, progress)

    def batches(self, task: str) -> Iterator[EvalBatch]:
        """The worlds with their contexts, a few at a time. Progress is shown under the name `task`.

        Example:
            [batch.slope_true for batch in bench.batches("Drawing")]
        """
        done = 0
        for batch in self.battery.batches(self.worlds):
            self.progress(task, done, len(self.worlds))
            yield batch
            done += len(batch.ids)
        self.progress(task, done, len(self.worlds))

    @property
    def network(self) -> Network:
        return self.reader.network

    @property
    def units(self) -> Sequence[int]:
        return self.worlds

    @property
    def contexts_per_unit(self) -> int:
        return self.battery.contexts_per_world

    def only(self, units: Iterable[int]) -> Bench:
        return replace(self, worlds=[*map(int, units)])

    def untrained(self, seed: int) -> Bench:
        return replace(self, reader=self.reader.untrained(seed))

    def caches(self, needs: Needs, recipient: Condition) -> Iterator[WorldCache]:
        for batch in self.battery.batches(self.worlds):
            yield from self._caches(batch, needs, recipient)

    def _caches(self, batch: EvalBatch, needs: Needs, recipient: Condition) -> Iterator[WorldCache]:
        # A context may hold only one of the queried values; see `Battery.redraw`.
        each, value = self.contexts_per_unit, batch.queries.value - batch.grid.mean()
        weights = (
            value / value.shape[1] / batch.grid.var() * orientation(batch).repeat(each)[:, None]
        )
        evidence = under(recipient, batch.evidence)
        return caches(self.reader, evidence, batch.queries, needs, batch.ids.repeat(each), weights)

    def check_rows(self, row_sets: Collection[str]) -> None:
        for rows in row_sets:
            parse_rows(rows)

    def passes(self, gaps: "pd.Series[float]", donor: Condition) -> "pd.Series[bool]":
        found = pd.Series(_passes_guard(-gaps, self.own, condition_name(donor)), gaps.index)
        if found.sum() < self.least:
            raise too_few(self.least, self.own, condition_name(donor), found.sum(), len(found))
        return found

    def slopes(
        self,
        variants: Sequence[Variant],
        recipient: Condition = "as_trained",
        donor: Condition | None = None,
        method: Method = "exact",
        steps: int | None = None,
    ) -> pd.DataFrame:
        """For each variant and world: the recipient's slope, the donor's, and the patched one.

        Slopes are multiplied by the true sign, so positive is right. No world is set aside.

        Args:
            variants: Each is one edit, or a list of edits to be made together.
            recipient: The condition whose run is edited.
            donor: The condition to copy from, if the edits name none. By default `zero`.
            method: `exact`, or an estimate from gradients: `gradient` or `integrated`.
            steps: How many gradients the method `integrated` takes for each layer. By default 2.

        Example:
            bench.slopes([Transplant(Site("z", 2))], donor="swap_tags")
        """
        n_steps = steps_of(method, steps)
        if n_steps and getattr(getattr(self.reader, "readout", None), "decoding", "") == "greedy":
            raise EvtypeError(
                "Greedy answers have no gradient; use decoding='expectation', or the exact method."
            )
        variants, donors = as_variants(variants, recipient, donor, self.usual_donor)
        self.check_rows({edit.site.rows for edit in with_donor(variants)})
        tables = []
        for each in dict.fromkeys(donors):
            own = {n: with_donor(variants[n], each) for n, d in enumerate(donors) if d == each}
            tables.append(self._slopes(own, recipient, each, n_steps))
        labels = pd.DataFrame([describe(variant) for variant in variants], dtype=object)
        table = pd.concat(tables).sort_values(["variant", "world"], ignore_index=True)
        return table.join(labels, on="variant").assign(
            fixed=table.groupby("variant")["fixed"].transform(lambda f: set(f) in ({0}, {1})),
            recipient=condition_name(recipient),
            donor=[condition_name(donors[n]) for n in table["variant"]],
        )[COLUMNS]

    def _slopes(
        self, numbered: dict[int, Any], recipient: Condition, donor: Condition, steps: int
    ) -> pd.DataFrame:
        variants, parts = list(numbered.values()), []
        needs = needs_of(variants, self.network.shape)
        done = 0
        for batch in self.battery.batches(self.worlds):
            answers, outcomes, chunks = [], [], self._caches(batch, needs, recipient)
            for cache, tick in metered(self, "Patching", len(variants), chunks, done):
                ends = [self._unedited(cache, None), self._unedited(cache, donor)]
                answers.append(np.concatenate([ends, patched_values(cache, variants, steps, tick)]))
                outcomes.append([fixed_share(cache, edits, donor) for edits in variants])
            found = np.concatenate(answers, 1)
            own, other, *patched = (batch.slope(batch.curve(a)) * orientation(batch) for a in found)
            columns = {
                "variant": np.repeat(list(numbered), len(own)),
                "world": np.tile(batch.ids, len(variants)),
                "slope_recipient": np.tile(own, len(variants)),
                "slope_donor": np.tile(other, len(variants)),
                "slope_patched": np.concatenate(patched),
                "fixed": np.mean(outcomes, 0).repeat(len(own)),
            }
            parts.append(pd.DataFrame(columns))
            done += len(batch.ids)
        return pd.concat(parts)

    def _unedited(self, cache: WorldCache, donor: Condition | None) -> PerQuery:
        if donor is None or donor in cache.prompts.tokens:
            return cache.read(cache.trace(donor).final).double().cpu().numpy()
        return self.reader(under(donor, cache.evidence), cache.queries).value

    def release(
        self,
        variants: Sequence[Variant],
        recipient: Condition = "as_trained",
        donor: Condition | None = None,
        method: Method = "exact",
        steps: int | None = None,
    ) -> pd.DataFrame:
        """The table of `slopes`, with the share of the donor's change that each variant makes.

        Worlds whose slope the donor changes by 0.05 or less are set aside, and counted.

        Args:
            variants: Each is one edit, or a list of edits to be made together.
            recipient: The condition whose run is edited.
            donor: The condition to copy from, if the edits name none. By default `zero`.
            method: `exact`, or an estimate from gradients: `gradient` or `integrated`.
            steps: How many gradients the method `integrated` takes for each layer. By default 2.

        Example:
            evtype.summarise_release(bench.release([Transplant(Site("resid_pre", 1, "obs"))]))
        """
        return with_release(self.slopes(variants, recipient, donor, method, steps), self.least)


def check_variants(
    bench: Bench, variants: Sequence[Variant], recipient: Condition, donor: Condition
) -> None:
    """Refuse now what a scan would refuse, as far as the first world shows it."""
    edits = with_donor(as_variants(variants, recipient, donor, bench.usual_donor)[0], donor)
    needs = needs_of([edits], bench.network.shape)
    cache = next(bench.only(bench.worlds[:1]).caches(needs, recipient))
    for rows in dict.fromkeys(edit.site.rows for edit in edits):
        cache.rows(rows)


def _passes_guard(
    gap: "pd.Series[float]", recipient: "str | pd.Series[str]", donor: "str | pd.Series[str]"
) -> Bool[np.ndarray, " world"]:
    """Zeroing is meant to raise the slope. Between other conditions, either direction counts."""
    return np.select([donor == "zero", recipient == "zero"], [gap, -gap], gap.abs()) > GUARD


def orientation(batch: EvalBatch) -> Float[np.ndarray, " world"]:
    return np.where(batch.slope_true < 0, -1.0, 1.0)


def too_few(least: int, recipient: str, donor: str, n_passing: int, n_worlds: int) -> NoWorlds:
    return NoWorlds(
        f"Too few worlds are left to average over, which takes {least}. A world counts only if "
        f"changing its context from {recipient} to {donor} moves the model's slope by more than "
        f"{GUARD}, and that holds in {n_passing} of {n_worlds}. " + MORE_WORLDS
    )


def with_release(
    slopes: pd.DataFrame, least: int = MIN_WORLDS, keep_all: bool = False
) -> pd.DataFrame:
    """Set aside, and count, the worlds whose two unedited slopes are too close to divide by.

    With `keep_all` they stay with no release, and so do all worlds if too few pass.
    """
    gap = slopes["slope_donor"] - slopes["slope_recipient"]
    release = (slopes["slope_patched"] - slopes["slope_recipient"]) / gap
    passes = pd.Series(_passes_guard(gap, slopes["recipient"], slopes["donor"]), slopes.index)
    n_worlds = slopes["world"].nunique()
    n_passing = passes.groupby(slopes["variant"]).transform("sum")
    if (n_worlds if keep_all else n_passing.min()) < least:
        donor, recipient = slopes.loc[n_passing.idxmin(), ["donor", "recipient"]]
        raise too_few(least, recipient, donor, n_passing.min(), n_worlds)
    table = slopes.assign(
        # Rounding leaves fixed variants at exactly 0 or 1, whatever the last bits of the sums were.
        release=release.mask(slopes["fixed"], release.round().abs()).where(
            passes & (n_passing >= least)
        ),
        worlds_set_aside=n_worlds - n_passing,
    )[passes | keep_all]
    return table[[*FIRST_COLUMNS, *table.columns.drop(FIRST_COLUMNS)]].reset_index(drop=True)
