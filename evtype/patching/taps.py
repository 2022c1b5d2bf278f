"""Apply one variant's patches to activations as the model computes them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from evtype.patching.cache import ActivationCache, Placer, Trace
from evtype.patching.sites import STREAM_HOOKS
from evtype.training.layers import rms_norm


@dataclass(frozen=True)
class Patch:
    """Where `mask` is true, set the activation to `value`, or add `value` to it."""

    hook: str
    layer: int
    mask: Bool[Tensor, "context pos ..."]
    value: Float[Tensor, "#context #pos ..."]
    adds: bool = False
    origin: Trace | None = None  # The run that the value was taken from.


@dataclass(frozen=True)
class PathPatch:
    """Where `mask` is true, the receiver's input has the senders' patches of `z` applied."""

    hook: str
    layer: int
    mask: Bool[Tensor, "context pos ..."]
    head: int | None
    senders: Sequence[Patch]


class Patcher:
    """The tap of one variant, in a run that begins at the position `start`."""

    def __init__(
        self, cache: ActivationCache, patches: Sequence[Patch | PathPatch], start: int = 0
    ) -> None:
        self.cache, self.start = cache, start
        self.writes: dict[tuple[str, int], list[Patch]] = defaultdict(list)
        self.paths: dict[tuple[str, int], list[PathPatch]] = defaultdict(list)
        for patch in patches:
            by_site: Any = self.writes if isinstance(patch, Patch) else self.paths
            by_site[patch.hook, patch.layer].append(patch)
        # What paths are computed from, as it stands in this run.
        needed = [("resid_pre", layer) for _, layer in self.paths]
        needed += [("z", s.layer) for p in patches if isinstance(p, PathPatch) for s in p.senders]
        self.current = {at: self._run(*at, cache.trace().activations[at]) for at in needed}
        self.placer = Placer.of(cache, cache.trace().place)

    def touches(self, layer: int, hook: str) -> bool:
        return bool(self.placer) or any(
            (hook, layer) in each for each in (self.writes, self.paths, self.current)
        )

    def __call__(self, layer: int, hook: str, activation: Tensor) -> Tensor:
        # A path changes the receiver's input, so it comes before any edit of its output.
        if (hook, layer) in self.paths:
            activation = self._through_paths(self.paths[hook, layer], activation)
        patches = self.writes.get((hook, layer), [])
        activation = reduce(self._write, patches, activation)
        if (hook, layer) in self.current:
            self.current[hook, layer] = activation
        copies = [(self._run(hook, layer, p.mask), p.origin) for p in patches if p.origin]
        for mask, origin in copies:
            self._note_senders(layer, hook, mask, origin)
        return self.placer(layer, hook, activation, copies) if self.placer else activation

    def _run(self, hook: str, layer: int, x: Tensor) -> Tensor:
        """The part of `x` that this run computes. A constant or a direction has no positions."""
        return x if x.ndim < 3 or self.cache.is_trimmed(hook, layer) else x[:, self.start :]

    def _write(self, activation: Tensor, patch: Patch) -> Tensor:
        mask, value = (self._run(patch.hook, patch.layer, x) for x in (patch.mask, patch.value))
        return torch.where(mask, activation + value if patch.adds else value, activation)

    def _note_senders(self, layer: int, hook: str, mask: Tensor, origin: Trace) -> None:
        """A copied stream holds what the earlier heads wrote in the run that it came from."""
        for at in (at for at in self.current if at[0] == "z"):
            is_copied = hook in STREAM_HOOKS and at[1] < layer + (hook != "resid_pre")
            if (is_copied or (at == ("z", layer) and hook == "attn_out")) and (
                not self.cache.is_trimmed(hook, layer)
            ):
                theirs = self._run(*at, origin.activations[at])
                self.current[at] = torch.where(mask[..., None], theirs, self.current[at])

    def _through_paths(self, paths: Sequence[PathPatch], activation: Tensor) -> Tensor:
        """All paths into one head change its input together, before the norm."""
        model, hook, layer = self.cache.reader.model, paths[0].hook, paths[0].layer
        for head in sorted({path.head for path in paths}, key=lambda head: head is not None):
            senders = [s for path in paths if path.head in (None, head) for s in path.senders]
            x = self.current["resid_pre", layer]
            for source in sorted({sender.layer for sender in senders}):
                z = self.current["z", source]
                sent = reduce(self._write, [s for s in senders if s.layer == source], z)
                x = x + model.block(source).out((sent - z).flatten(2))
            if self.cache.is_trimmed(hook, layer):
                x = x[:, self.cache.answer_positions - self.start]
            block = model.block(layer)
            value = block.by_head(getattr(block, hook)(rms_norm(x)))
            for path in (path for path in paths if path.head == head):
                activation = torch.where(self._run(hook, layer, path.mask), value, activation)
        return activation
