"""What is patched: recipient prompts, donor prompts, row sets and a metric."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition, condition_name
from evtype.models.network import Network
from evtype.patching.attribution import estimated_values
from evtype.patching.cache import ActivationCache, Needs
from evtype.patching.edits import Edit, Path, Read, unwrapped
from evtype.patching.engine import Tick, Variants, edited_values
from evtype.patching.options import require_whole
from evtype.patching.plan import plan
from evtype.patching.variants import Variant, edits_of, sole_donor
from evtype.progress import Progress
from evtype.settings import choices

Method = Literal["exact", "gradient", "integrated"]
MIN_TO_SPLIT = 4


class Task(ABC):
    """Worlds with their slope are one task, and a user's pairs with their metric another.

    A *unit* is a world or a pair. Its metric is the mean over its contexts.
    """

    unit: ClassVar[str]
    # The prompts as they are, and the donor that takes the behaviour away.
    own: ClassVar[str]
    usual_donor: ClassVar[str]
    progress: Progress

    @property
    @abstractmethod
    def network(self) -> Network:
        """The model as a stack of layers. Its `shape` has the numbers of layers and heads."""

    @property
    @abstractmethod
    def units(self) -> Sequence[int]:
        """The numbers of the worlds or pairs."""

    @abstractmethod
    def only(self, units: Iterable[int]) -> Self:
        """The same bench with only these `units`, which are numbers of worlds or pairs.

        Example:
            bench.only(bench.units[:10])
        """

    @abstractmethod
    def untrained(self, seed: int) -> Self:
        """The same bench for a model of the same architecture, with random weights from `seed`.

        Example:
            bench.untrained(seed=0)
        """

    @abstractmethod
    def caches(self, needs: Needs, recipient: Condition) -> Iterator[ActivationCache]:
        """For the engine: the recipient's prompts in chunks, each with its unedited runs."""

    @abstractmethod
    def check_rows(self, row_sets: Collection[str]) -> None:
        """For the engine: refuse row sets that these prompts do not have."""

    @abstractmethod
    def passes(self, gaps: "pd.Series[float]", donor: Condition) -> "pd.Series[bool]":
        """For the engine: whether each unit's metric, less its donor's, is enough to divide by."""

    @property
    def notes(self) -> list[str]:
        """Sentences about likely mistakes in the prompts."""
        return []

    @property
    def contexts_per_unit(self) -> int:
        """How many prompts are averaged for each world or pair."""
        return 1


def metered[C: ActivationCache](
    task: Task, label: str, each: int, caches: Iterable[C], units_done: int = 0
) -> Iterator[tuple[C, Tick]]:
    """Some of the task's caches, with progress counted in `each` steps for a unit."""
    total, done = each * len(task.units), float(each * units_done)
    task.progress(label, round(done), total)
    for cache in caches:
        size = each * len(cache.ids) / task.contexts_per_unit

        def tick(share: float, before: float = done, size: float = size) -> None:
            task.progress(label, round(before + share * size), total)

        yield cache, tick
        tick(1)
        done += size
        cache.known.clear()  # So that two chunks' activations are never held at once.


def donor_named(task: Task, donor: Condition | None) -> Condition:
    if donor == task.own:
        raise EvtypeError(f"The donor {donor} is the unedited prompt itself; choose another.")
    return donor or task.usual_donor


def donor_in_words(task: Task, donor: Condition | None) -> str:
    name = condition_name(donor_named(task, donor))
    return f"the {name} prompt" if task.unit == "pair" else f"the context under `{name}`"


def gaps_of(task: Task, donor: Condition) -> "pd.Series[float]":
    """Each unit's metric less its donor's."""
    caches = task.caches(Needs(donors=[donor]), task.own)
    parts = [
        by_unit(cache, cache.metric(cache.trace().final) - cache.metric(cache.trace(donor).final))
        for cache, _ in metered(task, "Running unedited", 1, caches)
    ]
    return pd.concat(parts).groupby(level=0).mean()[0]


def halves(task: Task, seed: int) -> tuple[list[int], list[int]]:
    """The units at random: half to choose on, and half to hold out."""
    if len(task.units) < MIN_TO_SPLIT:
        raise EvtypeError(
            f"The search uses half of the {task.unit}s and is tested on the others, and "
            f"{len(task.units)} are too few to hold some out; give at least {MIN_TO_SPLIT}, and "
            "better 50."
        )
    order = np.random.default_rng(seed).permutation(task.units).tolist()
    return sorted(order[::2]), sorted(order[1::2])


def by_unit(cache: ActivationCache, values: Any) -> pd.DataFrame:
    """From a tensor "*column context" to a row for each context, indexed by its unit."""
    return pd.DataFrame(values.reshape(-1, len(cache.ids)).T.double().cpu().numpy(), cache.ids)


def as_variants(
    variants: Any, recipient: Condition, donor: Condition | None, usual: Condition
) -> tuple[list[Variant], list[Condition]]:
    """A list of variants, and the donor of each."""
    variants = list(variants) if isinstance(variants, Iterable) else [variants]
    if not variants or not all(map(edits_of, variants)):
        raise EvtypeError("There is nothing to patch; give at least one edit for each variant.")
    donors = [sole_donor(variant, donor, usual) for variant in variants]
    if recipient in donors:
        raise EvtypeError(
            f"The donor and the recipient are both {condition_name(recipient)}, so a patch "
            "would change nothing; choose another donor."
        )
    return variants, donors


def steps_of(method: Method, steps: int | None, usual: int = 2) -> int:
    """How many gradients the method takes. Integrated gradients take `usual` by default."""
    require_one_of("method", method, choices(Method))
    if steps is not None and method != "integrated":
        raise EvtypeError("--steps does nothing without --method integrated; leave it out.")
    if steps is not None:
        require_whole("--steps", steps, 2, 1000)
    return steps or {"exact": 0, "gradient": 1, "integrated": usual}[method]


def patched_values(
    cache: ActivationCache, variants: Variants, steps: int, tick: Tick
) -> np.ndarray:
    """By variant, context and value: exact, or estimated from this many gradients."""
    if steps:
        return estimated_values(cache, variants, steps).double().cpu().numpy()
    return edited_values(cache, variants, tick).double().cpu().numpy()


def fixed_share(cache: ActivationCache, edits: Sequence[Edit], donor: Condition) -> float:
    """0 or 1 if the wiring alone decides that the result is the recipient's or the donor's."""
    like, _, start, _ = plan(cache, edits)
    return {None: 0, donor: 1}.get(like, np.nan) if start is None else np.nan


def describe(variant: Variant) -> dict[str, Any]:
    if isinstance(variant, Read):
        return {**describe(variant.edits[0]), "hook": "read"}
    edits = [unwrapped(edit) for edit in edits_of(variant)]

    def joined(values: list[Any]) -> Any:
        distinct = list(dict.fromkeys(values)) or [None]
        return distinct[0] if len(distinct) == 1 else "+".join(map(str, distinct))

    sites = {
        key: joined([getattr(e.site, key) for e in edits])
        for key in ("hook", "layer", "rows", "head", "neuron")
    }
    senders = [site.node for e in edits if isinstance(e, Path) for site in e.senders]
    kinds = [type(edit).__name__.lower() for edit in edits]
    return {**sites, "sender": joined(senders), "edit": joined(kinds)}
