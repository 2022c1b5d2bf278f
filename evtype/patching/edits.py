"""Edits to activations. Each is plain data that becomes a masked write once prompts are known."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition, condition_name
from evtype.patching.cache import ActivationCache
from evtype.patching.sites import Site
from evtype.patching.taps import Patch, PathPatch

DEFAULT_DONOR = "zero"
# For each number of positions in a prompt, the mean activation at each hook and layer.
Means = Mapping[int, Mapping[tuple[str, int], Float[Tensor, "1 pos ..."]]]


class Edit(Protocol):
    @property
    def site(self) -> Site: ...
    def patch(self, cache: ActivationCache) -> Patch | PathPatch: ...


def _write(cache: ActivationCache, site: Site, value: Tensor, adds: bool = False) -> Patch:
    return Patch(site.hook, site.layer, cache.mask(site), value, adds)


def _copy(cache: ActivationCache, site: Site, donor: Condition | None) -> Patch:
    origin = cache.trace(donor)
    return Patch(site.hook, site.layer, cache.mask(site), origin.at(site), origin=origin)


@dataclass(frozen=True)
class Transplant:
    """Take the activation from the same contexts under another condition.

    An edit that names no donor takes the one that the release is measured against.
    """

    site: Site
    donor: Condition | None = None

    def patch(self, cache: ActivationCache) -> Patch:
        return _copy(cache, self.site, self.donor)


@dataclass(frozen=True)
class Resample:
    """Take the activation from another world's records, in the same layout."""

    site: Site

    def patch(self, cache: ActivationCache) -> Patch:
        return _copy(cache, self.site, "other_world")


@dataclass(frozen=True)
class Zero:
    site: Site

    def patch(self, cache: ActivationCache) -> Patch:
        return _write(cache, self.site, torch.zeros((), device=cache.reader.device))


@dataclass(frozen=True)
class Mean:
    """Put in each position's mean over other worlds, from `mean_activations`."""

    site: Site
    means: Means = field(repr=False)

    def patch(self, cache: ActivationCache) -> Patch:
        n_positions = cache.trace().tokens.shape[1]
        if (self.site.hook, self.site.layer) not in self.means.get(n_positions, {}):
            raise EvtypeError(
                f"There is no mean of {self.site.hook} for prompts of {n_positions} tokens; "
                "compute the means for this hook, with the battery and condition being scored."
            )
        return _write(cache, self.site, self.means[n_positions][self.site.hook, self.site.layer])


@dataclass(frozen=True)
class Knockout:
    """Stop a pattern's readers from attending to the row set `source`. The rest is renormalised."""

    site: Site
    source: str = "obs"

    def __post_init__(self) -> None:
        require_one_of("hook for a knockout", self.site.hook, ["pattern"])

    def patch(self, cache: ActivationCache) -> Patch:
        # `<bos>` is never cut off: all see it, so none is left with nothing to attend to.
        source = cache.rows(self.source) & ~cache.rows("bos")
        if not source.any():
            raise EvtypeError("Attention to <bos> cannot be knocked out; choose other source rows.")
        mask = cache.mask(self.site) & source[:, None, None]
        return Patch(
            "attn_scores", self.site.layer, mask, torch.tensor(-torch.inf, device=mask.device)
        )


@dataclass(frozen=True)
class Steer:
    """Add `dose` times a direction: by default each context's own, towards the donor's run."""

    site: Site
    dose: float = 1.0
    direction: Float[Tensor, "*feature"] | None = field(default=None, repr=False)
    donor: Condition | None = None

    def __post_init__(self) -> None:
        if self.direction is not None and self.donor is not None:
            raise EvtypeError("A direction of your own needs no donor; give one or the other.")
        if not math.isfinite(self.dose):
            raise EvtypeError(f"A dose of {self.dose} is not a number; give one such as 0.5.")
        if self.site.hook == "pattern":
            raise EvtypeError("A pattern has no directions; steer q or k, or use a Knockout.")

    def patch(self, cache: ActivationCache) -> Patch:
        if self.direction is None:
            return _write(
                cache, self.site, self.dose * shift(cache, self.site, self.donor), adds=True
            )
        own = cache.trace().at(self.site)
        direction = torch.as_tensor(self.direction).to(own)
        if direction.shape not in (own.shape[2:], own.shape[-1:]):
            raise EvtypeError(
                f"The direction has shape {tuple(direction.shape)}; "
                f"at {self.site.hook} it must have {tuple(own.shape[2:])}."
            )
        return _write(cache, self.site, self.dose * direction, adds=True)


def shift(
    cache: ActivationCache, site: Site, donor: Condition | None
) -> Float[Tensor, "context pos ..."]:
    """The donor's activation minus the context's own, averaged over the site's positions.

    The context and each query are averaged apart, so that no prompt learns of another's query.
    """
    change = cache.trace(donor).at(site) - cache.trace().at(site)
    query = cache.as_computed(site, cache.reader.tensor(cache.prompts.tree.query[None].copy()))[0]
    weight = (query[:, None] == query) & cache.as_computed(site, cache.rows(site.rows))[:, None]
    weight = weight / weight.sum(-1, keepdim=True).clamp(min=1)
    return torch.einsum("cpr,cr...->cp...", weight, change)


@dataclass(frozen=True)
class Path:
    """Give the q, k or v at `site` what the heads `senders` write in the donor's run.

    Only the direct path changes: heads and MLPs in between keep their own outputs. Paths into one
    receiver add up.
    """

    site: Site
    senders: Sequence[Site]
    donor: Condition | None = None

    def __post_init__(self) -> None:
        require_one_of("hook for a path to end at", self.site.hook, ["q", "k", "v"])
        if not self.senders or any(
            s.hook != "z" or s.layer >= self.site.layer for s in self.senders
        ):
            raise EvtypeError(
                f"A path starts at one or more z sites below layer {self.site.layer}."
            )

    def patch(self, cache: ActivationCache) -> PathPatch:
        site, senders = self.site, []
        for sender in self.senders:
            sender.check(cache.reader.model.config)
            whole = _copy(cache, sender, self.donor)
            senders.append(replace(whole, mask=whole.mask & cache.rows(site.rows)[..., None, None]))
        return PathPatch(site.hook, site.layer, cache.mask(site), site.head, senders)


@dataclass(frozen=True)
class Hold:
    """Keep the unedited activation, whatever other edits do upstream."""

    site: Site

    def patch(self, cache: ActivationCache) -> Patch:
        return _copy(cache, self.site, None)


@dataclass(frozen=True)
class Read:
    """Edit one layer's keys and values at `rows`, as all other positions read them.

    A plain edit also changes what these rows read of each other, and so carries into later
    layers. Holding their own attention output leaves only the reading done in this layer.
    """

    layer: int
    rows: str = "obs"
    head: int | None = None
    edit: Callable[[Site], Edit] = Transplant

    @property
    def edits(self) -> tuple[Edit, ...]:
        k, v, z = (Site(hook, self.layer, self.rows, self.head) for hook in "kvz")
        return self.edit(k), self.edit(v), Hold(z)


# One edit, or several to be made together. Where they overlap, they apply in order.
Variant: TypeAlias = "Edit | Read | Sequence[Variant]"


def edits_of(variant: Variant) -> tuple[Edit, ...]:
    if isinstance(variant, list | tuple):
        return tuple(edit for part in variant for edit in edits_of(part))
    if not isinstance(variant, Read) and not hasattr(variant, "patch"):
        raise EvtypeError(f"{variant!r} is not an edit; give one such as Transplant(site).")
    return variant.edits if isinstance(variant, Read) else (variant,)  # type: ignore[return-value]


def _takes_donor(edit: Any) -> bool:
    return hasattr(edit, "donor") and getattr(edit, "direction", None) is None


def with_donor(variant: Variant, donor: Condition = DEFAULT_DONOR) -> tuple[Edit, ...]:
    """The variant's edits, where each that needs a donor and names none has this one."""
    edits: tuple[Any, ...] = edits_of(variant)
    return tuple(replace(e, donor=e.donor or donor) if _takes_donor(e) else e for e in edits)


def donors_of(edits: Sequence[Any]) -> list[Condition]:
    return list(dict.fromkeys(edit.donor for edit in edits if _takes_donor(edit)))


def sole_donor(variant: Variant, named: Condition | None) -> Condition:
    """The one donor that a variant takes from, and that its release is measured against."""
    taken = donors_of(with_donor(variant, named or DEFAULT_DONOR))
    donors = list(dict.fromkeys([*taken, *filter(None, [named])])) or [DEFAULT_DONOR]
    if len(donors) > 1:
        raise EvtypeError(
            f"A release has one donor, but this has {' and '.join(map(condition_name, donors))}. "
            "Name it once, in the edits or in the call; score an EditedReader to mix donors."
        )
    return donors[0]
