"""Learn a subspace of a site whose interchange with the donor makes a stated change.

This is distributed alignment search. Gradient descent turns an orthonormal basis until taking the
donor's coordinates in it, and keeping all others, moves each prompt's metric as stated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from evtype import stats
from evtype.errors import EvtypeError
from evtype.evidence import Condition, under
from evtype.patching.attribution import total_metric
from evtype.patching.cache import ActivationCache
from evtype.patching.edits import Transplant, Within
from evtype.patching.engine import edited_values, needs_of, run
from evtype.patching.options import is_whole
from evtype.patching.pair_cache import PairCache
from evtype.patching.plan import Plan, plan
from evtype.patching.sites import Site
from evtype.patching.task import Task, by_unit, donor_named, halves
from evtype.patching.world_cache import WorldCache
from evtype.scoring import Reader
from evtype.scoring.release import MIN_UNITS
from evtype.scoring.scorer import consult
from evtype.training.optimizers import Adam

RANKS, STEPS, N_RANDOM = (1, 2, 4, 8), 90, 3
CONTEXTS_PER_STEP = 16  # At least.
# About how far a basis vector moves in the first step, from each of the two starts.
TURNS = (0.1, 1.0)
CLEARLY_BETTER = 0.02  # In the share of the change that is explained.
MAX_BYTES_HELD = 10**9
# For worlds a reader. For pairs, the column that holds the predicted change of the metric.
type Hypothesis = Reader | str | None
Basis = Float[Tensor, "feature rank"]


class Example(NamedTuple):
    cache: ActivationCache
    own: Float[Tensor, " context"]
    change: Float[Tensor, " context"]


class Found(NamedTuple):
    bases: dict[int, Basis]
    scores: pd.DataFrame
    whole_site: float  # What patching all of the site explains.
    n_learned_on: int
    n_held_out: int


def find_subspaces(
    task: Task,
    site: Site,
    donor: Condition | None = None,
    hypothesis: Hypothesis = None,
    ranks: Sequence[int] | None = None,
    steps: int = STEPS,
    seed: int = 0,
    controls: bool = True,
) -> Found:
    """A basis for each rank, learned on half of the units, with its scores on the other half."""
    site.check(task.network.shape)
    task.check_rows([site.rows])
    if site.hook == "pattern":
        raise EvtypeError("An attention pattern has no subspaces; choose the hook q, k, v or z.")
    width = site.width(task.network.shape)
    for rank in (rank for rank in ranks or () if not (is_whole(rank) and 1 <= rank <= width)):
        raise EvtypeError(
            f"A rank of {rank!r:.40} does not fit this site; choose 1 to its width, {width}."
        )
    ranks = sorted(set(ranks or [rank for rank in RANKS if rank <= width]))
    swap, (first, second) = Transplant(site, donor_named(task, donor)), halves(task, seed)

    def learned(model: Task, label: str) -> tuple[list[Basis], int]:
        examples = _held(_examples(model.only(first), swap, hypothesis, "Reading prompts"))
        n_units = len({unit for each in examples for unit in each.cache.ids})
        return _learn(
            examples, swap, ranks, steps, seed, lambda n: task.progress(label, n, steps)
        ), n_units

    def scored(model: Task, bases: Sequence[Basis]) -> pd.DataFrame:
        return _sums(
            _examples(model.only(second), swap, hypothesis, "Testing subspaces"), swap, bases
        )

    generator = torch.Generator().manual_seed(seed)
    bases, n_learned_on = learned(task, "Learning subspaces")
    drawn = [torch.randn(width, r, generator=generator) for _ in range(N_RANDOM) for r in ranks]
    sums = scored(task, [*bases, *(torch.linalg.qr(each).Q for each in drawn)])
    n = len(ranks)
    rows = [_row(sums, [at], rank, "learned") for at, rank in enumerate(ranks)]
    rows += [
        _row(sums, range(n + at, n + len(drawn), n), r, "random") for at, r in enumerate(ranks)
    ]
    if controls:
        blank = task.untrained(seed)
        theirs = scored(blank, learned(blank, "Searching an untrained model")[0])
        rows += [_row(theirs, [at], rank, "untrained") for at, rank in enumerate(ranks)]
    about = {"hook": site.hook, "layer": site.layer, "rows": site.rows, "head": site.head}
    whole = _row(sums, [n + len(drawn)], width, "")["explained"]
    table = pd.DataFrame([about | row for row in rows])
    return Found(dict(zip(ranks, bases, strict=True)), table, whole, n_learned_on, len(second))


def _examples(
    task: Task, swap: Transplant, hypothesis: Hypothesis, label: str
) -> Iterator[Example]:
    needs, done = needs_of([[swap]], task.network.shape), 0
    for cache in task.caches(needs, task.own):
        own = cache.metric(cache.trace().final)
        if hypothesis is None:
            change = cache.metric(cache.trace(swap.donor).final) - own
        else:
            change = _predicted(cache, hypothesis, swap.donor or "").to(own)
        yield Example(cache, own, change)
        done += len(cache.ids)
        task.progress(label, done // task.contexts_per_unit, len(task.units))


def _predicted(cache: ActivationCache, hypothesis: Reader | str, donor: Condition) -> Tensor:
    if isinstance(cache, WorldCache) and callable(hypothesis):
        own, other = (
            consult(hypothesis, evidence, cache.queries).value
            for evidence in (cache.evidence, under(donor, cache.evidence))
        )
        change = ((other - own) * cache.slope_weights).sum(1)
    elif isinstance(cache, PairCache) and (name := str(hypothesis).strip().lower()) in cache.table:
        change = pd.to_numeric(cache.table[name], "coerce").to_numpy(float)
    else:
        raise EvtypeError(
            f"Unknown hypothesis {hypothesis!r:.80}. For worlds give a reader, such as ls_pooled. "
            "For pairs name the column that holds the predicted change of each pair's metric."
        )
    kind = "pair" if isinstance(cache, PairCache) else "world"
    for unit in cache.ids[~np.isfinite(change)][:1]:
        raise EvtypeError(
            f"The hypothesis gives no number for {kind} {unit}; give one for every {kind}."
        )
    return cache.tensor(change)


def _held(examples: Iterator[Example]) -> list[Example]:
    """As many as fit in memory, without the activations that no step reads."""
    held, n_bytes = [], 0
    for example in examples:
        cache = example.cache
        for key in [key for key in cache.known if key[0] == "trace" and key[1] is not None]:
            cache.known[key] = replace(cache.known[key], keys_values=[])
        traces = [value for key, value in cache.known.items() if key[0] == "trace"]
        n_bytes += sum(
            x.nbytes for t in traces for x in (*t.activations.values(), *sum(t.keys_values, ()))
        )
        held.append(example)
        if n_bytes > MAX_BYTES_HELD:
            break
    return held


def _learn(
    examples: Sequence[Example],
    swap: Transplant,
    ranks: Sequence[int],
    steps: int,
    seed: int,
    report: Callable[[int], None],
) -> list[Basis]:
    """Each rank starts twice: from the directions that are read, and from those that differ.

    The first is kept unless the second ends clearly better on the prompts that it learned from. A
    direction that differs but is never read can be mixed with one that is read, which reproduces
    the change as well and is not what the model uses. So the first start also moves slowly.
    """
    examples = [each for each in examples if plan(each.cache, [swap]) != Plan(None)]
    if not any(each.change.any() for each in examples):
        raise EvtypeError(
            "There is nothing to learn: the donor does not change this site, the site cannot reach "
            "the answer, or the change to reproduce is zero. Choose another site or donor."
        )
    size = torch.cat([each.change for each in examples]).square().mean()

    def errors(batch: Sequence[Example], bases: list[Basis]) -> Iterator[tuple[slice, Tensor]]:
        """For some bases at a time, their squared errors in some contexts: "basis context"."""
        for cache, own, change in batch:
            how, n_positions = plan(cache, [Within(swap, bases[0])]), len(cache.prompts.tree.query)
            # All bases at once would not fit a CPU's cache, and for a large model not its memory.
            n_tokens = len(own) * (n_positions - (how.start or 0))
            at_once = max(1, cache.network.tokens_per_batch(n_positions) // n_tokens)
            for at in (slice(n, n + at_once) for n in range(0, len(bases), at_once)):
                variants = [[Within(swap, basis)] for basis in bases[at]]
                final = run(cache, [how] * len(variants), variants)
                yield at, (cache.metric(final) - own - change).square() / size

    differing, _, read = torch.linalg.svd(_flow(examples, swap))
    free = [
        [
            each[:, :rank].clone(memory_format=torch.contiguous_format).requires_grad_()
            for rank in ranks
        ]
        for each in (read.T, differing)
    ]
    rates = [(some, turn * len(read) ** -0.5, 0.0) for some, turn in zip(free, TURNS, strict=True)]
    optimiser, batches = Adam(rates, (0.8, 0.99)), _batches(examples, np.random.default_rng(seed))

    def bases() -> list[Basis]:
        return [torch.linalg.qr(each).Q for some in free for each in some]

    for step in range(steps):
        batch = next(batches)
        n_contexts = sum(len(each.own) for each in batch)
        with torch.enable_grad():
            turned = bases()
            # Each part's graph is freed by its own backward pass, so the shared QR is kept apart.
            leaves = [basis.detach().requires_grad_() for basis in turned]
            for _, found in errors(batch, leaves):
                (found.sum() / n_contexts).backward()
            torch.autograd.backward(turned, [leaf.grad for leaf in leaves])
        optimiser.step(1 - step / steps)
        report(step + 1)
    with torch.no_grad():
        ends, totals = bases(), size.new_zeros(2 * len(ranks))
        for at, found in errors(examples, ends):
            totals[at] += found.sum(1)
        first, second = (totals / sum(len(each.own) for each in examples)).chunk(2)
    chosen = (second < first - CLEARLY_BETTER).tolist()
    return [ends[n + len(ranks) * which].contiguous().cpu() for n, which in enumerate(chosen)]


def _batches(examples: Sequence[Example], rng: np.random.Generator) -> Iterator[list[Example]]:
    batch = []
    while True:
        for n in rng.permutation(len(examples)).tolist():
            batch.append(examples[n])
            n_contexts = sum(len(each.own) for each in batch)
            if n_contexts >= CONTEXTS_PER_STEP or len(batch) == len(examples):
                yield batch
                batch = []


def _flow(examples: Sequence[Example], swap: Transplant) -> Float[Tensor, "differs is_read"]:
    """To first order, how the stated change passes from where the donor differs to what is read."""
    site, total = swap.site, torch.zeros(())

    def flat(x: Tensor) -> Tensor:
        return (x if site.head is None else x[:, :, site.head]).flatten(0, 1).flatten(1).float()

    for cache, _, change in examples:
        with torch.enable_grad():
            trace = cache.record(cache.embedded().requires_grad_())
            metric = total_metric(cache, trace.final, change)
            (gradient,) = torch.autograd.grad(metric, trace.at(site))
        moved = (cache.trace(swap.donor).at(site) - cache.trace().at(site)) * cache.mask(site)
        total = total + flat(moved).T @ flat(gradient)
    return total


def _sums(examples: Iterator[Example], swap: Transplant, bases: Sequence[Basis]) -> pd.DataFrame:
    """By unit, sums of products of the stated change and of each interchange's, then the site's."""
    parts = []
    for cache, own, change in examples:
        values = edited_values(cache, [*([Within(swap, basis)] for basis in bases), [swap]])
        moved = (values * cache.weights).sum(-1) - own
        found = {
            "stated": change**2,
            "explained": change**2 - (moved - change) ** 2,
            "release": moved * change,
        }
        parts.append(pd.concat({name: by_unit(cache, x) for name, x in found.items()}, axis=1))
    return pd.concat(parts).groupby(level=0).sum()


def _row(sums: pd.DataFrame, bases: Sequence[int], rank: int, search: str) -> dict:
    row: dict = {"rank": rank, "search": search}
    for name in ("explained", "release"):
        found = stats.ratio_of_means(sums[name][[*bases]].mean(axis=1), sums["stated"][0])
        row |= (
            found if len(sums) >= MIN_UNITS else found._replace(low=np.nan, high=np.nan)
        ).columns(name)
    return row
