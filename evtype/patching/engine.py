"""Run many edited versions of a model on shared prompts. The model itself is never touched."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from evtype.evidence import Evidence, Queries
from evtype.models.gpt import KeysValues
from evtype.models.reader import ModelReader
from evtype.patching.cache import ActivationCache, caches
from evtype.patching.edits import Edit, Resample, Variant, donors_of, with_donor
from evtype.patching.plan import Plan, plan
from evtype.patching.taps import Patcher
from evtype.scoring import Answers


def caches_for(
    reader: ModelReader, evidence: Evidence, queries: Queries, variants: Sequence[Variant]
) -> Iterator[ActivationCache]:
    edits = with_donor(variants)
    for edit in edits:
        edit.site.check(reader.model.config)
    donors = donors_of(edits) + ["other_world"] * any(isinstance(e, Resample) for e in edits)
    # A run restarts from resid_pre, or from that and z.
    hooks = {"resid_pre", "z", *(edit.site.hook for edit in edits)}
    return caches(reader, evidence, queries, hooks, donors)


def edited_answers(
    cache: ActivationCache, variants: Sequence[Variant]
) -> Float[Tensor, "variant context query"]:
    answers, _ = cache.reader.readout.read(edited_logits(cache, variants).flatten(0, 1))
    return torch.unflatten(answers, 0, (len(variants), -1))


@torch.no_grad()
def edited_logits(
    cache: ActivationCache, variants: Sequence[Variant]
) -> Float[Tensor, "variant context answer symbol"]:
    edits = [with_donor(variant) for variant in variants]
    groups = defaultdict(list)
    for index, each in enumerate(edits):
        groups[plan(cache, each)].append(index)
    n_contexts, n_positions = cache.trace().tokens.shape
    own = cache.trace().logits
    logits = own.new_empty(len(variants), *own.shape)
    for shared, indices in groups.items():
        if shared.start is None:
            logits[indices] = cache.trace(shared.like).logits
            continue
        # Variants with one plan run as one batch, as many as make up a chunk's worth of positions.
        only_answers = shared.after_attention and cache.is_trimmed("z", shared.layer)
        n_run = len(cache.answer_positions) if only_answers else n_positions - shared.start
        size = max(
            1, cache.reader.contexts_per_chunk(n_positions) * n_positions // (n_contexts * n_run)
        )
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            logits[batch] = _run(cache, shared, shared.start, [edits[index] for index in batch])
    return logits


def _run(
    cache: ActivationCache, shared: Plan, start: int, variants: Sequence[Sequence[Edit]]
) -> Float[Tensor, "variant context answer symbol"]:
    model, own, before = cache.reader.model, cache.trace(), cache.trace(shared.like)
    patchers = [Patcher(cache, [edit.patch(cache) for edit in edits], start) for edits in variants]
    where = cache.geometry.at(slice(start, None))

    def each(x: Tensor) -> Tensor:
        return x.expand(len(variants), *x.shape).flatten(0, 1)

    def tap(layer: int, hook: str, activation: Tensor) -> Tensor:
        here = [n for n, patcher in enumerate(patchers) if patcher.touches(layer, hook)]
        if not here:
            return activation
        parts = list(activation.chunk(len(variants)))
        for n in here:
            parts[n] = patchers[n](layer, hook, parts[n])
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    x = own.activations["resid_pre", shared.layer]
    if shared.after_attention:
        z, is_last = own.activations["z", shared.layer], cache.is_trimmed("z", shared.layer)
        x, z = (x[:, cache.answer_positions], z) if is_last else (x[:, start:], z[:, start:])
        x = model.block(shared.layer).write(each(x), each(z), partial(tap, shared.layer))
    else:
        x = each(x[:, start:])
    for layer in range(shared.layer + shared.after_attention, model.config.layers):
        past = KeysValues(*(each(part[:, :, :start]) for part in before.keys_values[layer]))
        keep = cache.answer_positions - start if cache.is_trimmed("z", layer) else None
        x, _ = model.block(layer).forward(
            x, where, past if start else None, keep, partial(tap, layer)
        )
    return torch.unflatten(model.unembed(x), 0, (len(variants), -1))


@dataclass(frozen=True)
class EditedReader:
    """A model with edits, as a reader that any battery can score."""

    reader: ModelReader
    edits: Variant

    def __call__(self, evidence: Evidence, queries: Queries) -> Answers:
        return Answers.join(
            self.reader.answers(edited_logits(cache, [self.edits])[0], cache.evidence)
            for cache in caches_for(self.reader, evidence, queries, [self.edits])
        )
