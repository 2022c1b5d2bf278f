"""Edits to activations. Each is plain data that becomes a masked write once prompts are known."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition
from evtype.lm.gpt import norm
from evtype.patching.scene import Scene
from evtype.patching.sites import Site

# For each number of rows in a prompt, the mean activation at each hook and layer.
Means = Mapping[int, Mapping[tuple[str, int], Float[Tensor, "1 pos ..."]]]


class Patch(NamedTuple):
    """Where `mask` is true, set the activation to `value`, or add `value` to it."""

    hook: str
    layer: int
    mask: Bool[Tensor, "context pos ..."]
    value: Float[Tensor, "#context #pos ..."]
    adds: bool = False

    def applied_to(self, activation: Tensor) -> Tensor:
        return torch.where(
            self.mask, activation + self.value if self.adds else self.value, activation
        )


class Edit(Protocol):
    @property
    def site(self) -> Site: ...
    def patch(self, scene: Scene) -> Patch: ...


def _write(scene: Scene, site: Site, value: Tensor, adds: bool = False) -> Patch:
    return Patch(site.hook, site.layer, scene.mask(site), value, adds)


@dataclass(frozen=True)
class Transplant:
    """Take the activation from the same contexts under another condition."""

    site: Site
    donor: Condition = "zero"

    def patch(self, scene: Scene) -> Patch:
        return _write(scene, self.site, scene.trace(self.donor).at(self.site))


@dataclass(frozen=True)
class Resample:
    """Take the activation from another world's records, in the same layout."""

    site: Site

    def patch(self, scene: Scene) -> Patch:
        return Transplant(self.site, "other_world").patch(scene)


@dataclass(frozen=True)
class Zero:
    site: Site

    def patch(self, scene: Scene) -> Patch:
        return _write(scene, self.site, torch.zeros((), device=scene.reader.device))


@dataclass(frozen=True)
class Mean:
    """Put in each row's mean over other worlds, from `mean_activations`."""

    site: Site
    means: Means = field(repr=False)

    def patch(self, scene: Scene) -> Patch:
        n_rows = scene.prompts.tokens.shape[1]
        if (self.site.hook, self.site.layer) not in self.means.get(n_rows, {}):
            raise EvtypeError(
                f"There is no mean of {self.site.hook} for prompts of {n_rows} rows; compute the "
                "means for this hook, with the battery and condition that you are scoring."
            )
        return _write(scene, self.site, self.means[n_rows][self.site.hook, self.site.layer])


@dataclass(frozen=True)
class Knockout:
    """Stop a pattern's rows from attending to the rows `source`. The rest is renormalised."""

    site: Site
    source: str = "obs"

    def __post_init__(self) -> None:
        require_one_of("hook for a knockout", self.site.hook, ["pattern"])

    def patch(self, scene: Scene) -> Patch:
        # `<bos>` is never cut off: every row sees it, so none is left with nothing to attend to.
        source = scene.rows(self.source) & ~scene.rows("bos")
        if not source.any():
            raise EvtypeError("Attention to <bos> cannot be knocked out; choose other source rows.")
        mask = scene.mask(self.site) & source[:, None, None]
        return Patch(
            "attn_scores", self.site.layer, mask, torch.tensor(-torch.inf, device=mask.device)
        )


@dataclass(frozen=True)
class Steer:
    """Add `dose` times a direction: by default each context's own, towards the donor's run."""

    site: Site
    dose: float = 1.0
    direction: Float[Tensor, "*feature"] | None = field(default=None, repr=False)
    donor: Condition = "zero"

    def __post_init__(self) -> None:
        if not math.isfinite(self.dose):
            raise EvtypeError(f"A dose of {self.dose} is not a number; give one such as 0.5.")
        if self.site.hook == "pattern":
            raise EvtypeError("A pattern has no directions; steer q or k, or use a Knockout.")

    def patch(self, scene: Scene) -> Patch:
        if self.direction is None:
            return _write(
                scene, self.site, self.dose * shift(scene, self.site, self.donor), adds=True
            )
        own = scene.trace().at(self.site)
        direction = torch.as_tensor(self.direction).to(own)
        if direction.shape not in (own.shape[2:], own.shape[-1:]):
            raise EvtypeError(
                f"The direction has shape {tuple(direction.shape)}; "
                f"at {self.site.hook} it must have {tuple(own.shape[2:])}."
            )
        return _write(scene, self.site, self.dose * direction, adds=True)


def shift(scene: Scene, site: Site, donor: Condition) -> Float[Tensor, "context pos ..."]:
    """The donor's activation minus the context's own, averaged over the site's rows.

    The context and each query are averaged apart, so that no prompt learns of another's query.
    """
    change = scene.trace(donor).at(site) - scene.trace().at(site)
    query = scene.as_computed(site, scene.reader.tensor(scene.prompts.tree.query[None].copy()))[0]
    weight = (query[:, None] == query) & scene.as_computed(site, scene.rows(site.rows))[:, None]
    weight = weight / weight.sum(-1, keepdim=True).clamp(min=1)
    return torch.einsum("cpr,cr...->cp...", weight, change)


@dataclass(frozen=True)
class Path:
    """Give the q, k or v at `site` what the heads `senders` write in the donor's run.

    Only the direct path changes: heads and MLPs in between keep their own outputs.
    """

    site: Site
    senders: Sequence[Site]
    donor: Condition = "zero"

    def __post_init__(self) -> None:
        require_one_of("hook for a path to end at", self.site.hook, ["q", "k", "v"])
        if not self.senders or any(
            s.hook != "z" or s.layer >= self.site.layer for s in self.senders
        ):
            raise EvtypeError(
                f"A path starts at one or more z sites below layer {self.site.layer}."
            )

    def patch(self, scene: Scene) -> Patch:
        model, own, donor = scene.reader.model, scene.trace(), scene.trace(self.donor)
        x = own.activations["resid_pre", self.site.layer]
        for sender in self.senders:
            sender.check(model.config)
            change = (donor.at(sender) - own.at(sender)) * scene.mask(sender)
            x = x + model.block(sender.layer).out(change.flatten(2))
        block, normed = model.block(self.site.layer), norm(scene.as_computed(self.site, x))
        return _write(scene, self.site, block.by_head(getattr(block, self.site.hook)(normed)))


@dataclass(frozen=True)
class Hold:
    """Keep the unedited activation, whatever other edits do upstream."""

    site: Site

    def patch(self, scene: Scene) -> Patch:
        return _write(scene, self.site, scene.trace().at(self.site))


@dataclass(frozen=True)
class Read:
    """Edit one layer's keys and values at `rows`, as all other rows read them.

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
    if isinstance(variant, Sequence):
        return tuple(edit for part in variant for edit in edits_of(part))
    return variant.edits if isinstance(variant, Read) else (variant,)
