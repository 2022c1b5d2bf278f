"""Estimate every edit's effect on the slope from one backward pass."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.patching.edits import Variant, edits_of
from evtype.patching.scene import Scene, record


def linearised_answers(
    scene: Scene, variants: Sequence[Variant]
) -> Float[Tensor, "variant context query"]:
    """Unedited answers, tilted by the first-order change that each variant makes to their slope."""
    readout = scene.reader.readout
    if readout.decoding == "greedy":
        raise EvtypeError("Greedy answers have no gradient; use the expectation readout.")
    tokens = scene.reader.tensor(scene.prompts.tokens)
    with torch.enable_grad():
        trace = record(scene.reader.model, tokens, scene.prompts.tree, scene.hooks, gradients=True)
        answers, _ = readout.read(trace.logits)
        x = torch.tensor(scene.queries.value).to(answers)
        # Contexts do not meet, so the gradient of the sum holds each context's own.
        found = torch.autograd.grad((answers * x).sum(), list(trace.activations.values()))
    gradients = dict(zip(trace.activations, found, strict=True))
    with torch.no_grad():
        change = answers.new_zeros(len(variants), len(answers), 1)
        for index, variant in enumerate(variants):
            for patch in (edit.patch(scene) for edit in edits_of(variant)):
                if (at := (patch.hook, patch.layer)) not in gradients:
                    raise EvtypeError("A knockout has no linear estimate; use the exact method.")
                moved = patch.applied_to(trace.activations[at]) - trace.activations[at]
                change[index, :, 0] += (moved * gradients[at]).flatten(1).sum(1)
        return answers + change * x / x.square().sum(1, keepdim=True).clamp(min=1e-12)
