"""Estimate every edit's effect on the metric from gradients."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import Condition
from evtype.models.network import Map
from evtype.patching.cache import ActivationCache, At, Trace
from evtype.patching.edits import Edit, Hold, Knockout, Path, unwrapped
from evtype.patching.engine import Variants
from evtype.patching.sites import Site
from evtype.patching.taps import Patcher
from evtype.patching.variants import copied_from

Gradients = dict[At, Tensor]
Way = tuple[tuple[Site, Condition | None], ...]


def way_points(cache: ActivationCache, donor: Condition | None, steps: int) -> Iterator[Tensor]:
    """Embeddings spaced evenly on the way to the donor's. One step is the prompts' own."""
    if cache.prompts.places:
        raise EvtypeError(
            "This donor moves tokens to other positions, which gradients cannot follow; use "
            "--method exact."
        )
    own = cache.embedded()
    other = own if steps == 1 else cache.embedded(donor)
    for step in range(steps):
        yield own.lerp(other, (step + 0.5) / steps).requires_grad_()


def total_metric(cache: ActivationCache, final: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Contexts do not meet, so the gradient of the sum holds each context's own."""
    total = (cache.metric(final) * weights).sum()
    if not total.requires_grad:
        raise EvtypeError("This metric has no gradient; use --method exact.")
    return total


def estimated_values(
    cache: ActivationCache, variants: Variants, steps: int
) -> Float[Tensor, "variant context value"]:
    """The unedited values, tilted by the estimated change that each variant makes to the metric."""
    edits = [edit for variant in variants for edit in variant if not isinstance(edit, Hold)]
    if any(isinstance(edit, Knockout) for edit in edits):
        raise EvtypeError("A knockout cannot be estimated from gradients; use --method exact.")
    if steps > 1 and not all(map(copied_from, edits)):
        raise EvtypeError(
            "Integrated gradients move an activation towards the donor's, so they serve only "
            "transplants and paths; use --method gradient or --method exact for this edit."
        )
    groups = defaultdict(list)
    for n, variant in enumerate(variants):
        groups[_way(variant) if steps > 1 else ()].append(n)
    change = cache.weights.new_zeros(len(variants), len(cache.ids), 1)
    for way, chosen in groups.items():
        for node, weight in zip(*np.polynomial.legendre.leggauss(steps), strict=True):
            with torch.enable_grad():
                (x,) = way_points(cache, None, 1)
                trace = cache.record(x, moves=_moves(cache, way, (node + 1) / 2))
                total = total_metric(cache, trace.final)
            with torch.no_grad():
                found = _changes(cache, [variants[n] for n in chosen], trace, total)
                change[chosen, :, 0] += weight / 2 * found
    weights = cache.weights
    tilt = weights / weights.square().sum(1, keepdim=True).clamp(min=1e-12)
    return cache.read(cache.trace().final) + change * tilt


def _way(variant: Sequence[Edit]) -> Way:
    """What moves towards the donor. A layer's heads, neurons and positions share one way.

    Moving the embeddings instead would be cheaper, but would move other layers too, and share
    among them what each of them can do alone.
    """
    if any(isinstance(edit, Path) for edit in variant):
        return ((Site("resid_pre", 0), next(filter(None, map(copied_from, variant)))),)
    rows: dict[str, Any] = {"rows": "all"} if len(variant) == 1 else {}
    return tuple((replace(e.site, head=None, neuron=None, **rows), copied_from(e)) for e in variant)


def _moves(cache: ActivationCache, way: Way, share: float) -> dict[At, Map]:
    """Set each site this share of the way to its donor, and let gradients pass."""

    def moved(at: At, x: Tensor) -> Tensor:
        for site, donor in (each for each in way if (each[0].hook, each[0].layer) == at):
            there = cache.trace().at(site).lerp(cache.trace(donor).at(site), share)
            x = x + ((there - x) * cache.mask(site)).detach()
        return x

    return {(site.hook, site.layer): partial(moved, (site.hook, site.layer)) for site, _ in way}


def _changes(
    cache: ActivationCache, variants: Variants, trace: Trace, total: Tensor
) -> Float[Tensor, "variant context"]:
    found = torch.autograd.grad(total, list(trace.activations.values()), retain_graph=True)
    shared = dict(zip(trace.activations, found, strict=True))

    def terms(edits: Sequence[Edit]) -> list[Float[Tensor, "context feature ..."]]:
        patcher = Patcher(cache, [edit.patch(cache) for edit in edits])
        edited = [at for at in trace.activations if at in patcher.writes or at in patcher.paths]
        gradients = shared | _behind_overwrites(shared, trace, patcher, edited)
        own = cache.trace().activations
        return [
            ((patcher(at[1], at[0], own[at]) - own[at]) * gradients[at]).sum(1) for at in edited
        ]

    changes, last = [], (None, total)
    for edits in variants:
        site, first = edits[0].site, edits[0]
        part = site.head if site.neuron is None else site.neuron
        if (
            part is None
            or len(edits) > 1
            or isinstance(first, Path)
            or unwrapped(first) is not first
        ):
            changes.append(sum(term.flatten(1).sum(1) for term in terms(edits)))
            continue
        # All heads or neurons of a site share one product, which matters for thousands of them.
        whole = replace(site, head=None, neuron=None)
        key = type(first), whole, *(id(v) for name, v in vars(first).items() if name != "site")
        if key != last[0]:
            last = key, terms([replace(first, site=whole)])[0]  # type: ignore[type-var, assignment]
        changes.append(last[1][:, part].reshape(len(cache.ids), -1).sum(1))
    return torch.stack(changes).float()  # type: ignore[arg-type]


def _behind_overwrites(
    shared: Gradients, trace: Trace, patcher: Patcher, edited: list[At]
) -> Gradients:
    """What one edit overwrites, an earlier one cannot act through, so that part is taken off."""
    cuts = {
        at: reduce(torch.logical_or, masks)
        for at in edited[1:]
        if (masks := [p.mask for p in patcher.writes.get(at, ()) if p.overwrites])
        # A layer's queries, keys and values do not depend on each other.
        and not (at[1] == edited[0][1] and {at[0], edited[0][0]} <= {"q", "k", "v"})
    }
    gradients: Gradients = {}

    def note(at: At, lost: Tensor) -> Tensor:
        gradients[at] = shared[at] - lost
        return torch.where(cuts[at], shared[at], lost) if at in cuts else lost

    if cuts:
        ends, every = ([trace.activations[at] for at in some] for some in (cuts, edited))
        with ExitStack() as hooks:
            for at, activation in zip(edited, every, strict=True):
                hooks.enter_context(activation.register_hook(partial(note, at)))
            nothing = [torch.zeros_like(each) for each in ends]
            torch.autograd.grad(ends, every, nothing, retain_graph=True, allow_unused=True)
    return gradients
