"""Estimate every edit's effect on the slope from its gradient."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.patching.cache import ActivationCache, Trace
from evtype.patching.edits import Variant, with_donor
from evtype.patching.taps import Patcher

Gradients = dict[tuple[str, int], Tensor]


def linearised_answers(
    cache: ActivationCache, variants: Sequence[Variant]
) -> Float[Tensor, "variant context query"]:
    """Unedited answers, tilted by the first-order change that each variant makes to their slope."""
    readout = cache.reader.readout
    if readout.decoding == "greedy":
        raise EvtypeError("Greedy answers have no gradient; use the expectation readout.")
    if cache.prompts.places:
        raise EvtypeError("This donor moves tokens, which has no gradient; use the exact method.")
    with torch.enable_grad():
        trace = cache.record(gradients=True)
        answers, _ = readout.read(trace.logits)
        x = torch.tensor(cache.queries.value).to(answers)
        # Contexts do not meet, so the gradient of the sum holds each context's own.
        total = (answers * x).sum()
    found = torch.autograd.grad(total, list(trace.activations.values()), retain_graph=True)
    shared = dict(zip(trace.activations, found, strict=True))
    with torch.no_grad():
        change = answers.new_zeros(len(variants), len(answers), 1)
        for index, variant in enumerate(variants):
            patcher = Patcher(cache, [edit.patch(cache) for edit in with_donor(variant)])
            edited = [at for at in trace.activations if at in patcher.writes or at in patcher.paths]
            if not patcher.writes.keys() <= shared.keys():
                raise EvtypeError("A knockout has no linear estimate; use the exact method.")
            gradients = shared | _behind_overwrites(total, trace, patcher, edited)
            for hook, layer in edited:
                own = cache.trace().activations[hook, layer]
                moved = patcher(layer, hook, own) - own
                change[index, :, 0] += (moved * gradients[hook, layer]).flatten(1).sum(1)
        return answers + change * x / x.square().sum(1, keepdim=True).clamp(min=1e-12)


def _behind_overwrites(
    total: Tensor, trace: Trace, patcher: Patcher, edited: list[tuple[str, int]]
) -> Gradients:
    """What one edit overwrites, an earlier one cannot act through. That takes its own pass."""
    cuts = {
        at: [p.mask for p in patcher.writes.get(at, ()) if not p.adds and p.mask.any()]
        for at in edited[1:]
        # A layer's queries, keys and values do not depend on each other.
        if not (at[1] == edited[0][1] and {at[0], edited[0][0]} <= {"q", "k", "v"})
    }
    gradients: Gradients = {}

    def note(at: tuple[str, int], gradient: Tensor) -> Tensor:
        gradients[at] = gradient
        for mask in cuts.get(at, ()):
            gradient = gradient * ~mask
        return gradient

    if any(cuts.values()):
        with ExitStack() as hooks:
            for at in edited:
                hooks.enter_context(trace.activations[at].register_hook(partial(note, at)))
            torch.autograd.grad(total, [trace.activations[at] for at in edited], retain_graph=True)
    return gradients
