"""Edits to activations. Each is plain data that becomes a masked write once prompts are known."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition
from evtype.patching.cache import ActivationCache, At
from evtype.patching.options import is_between
from evtype.patching.sites import Site, feeds
from evtype.patching.taps import Patch, PathPatch

MAX_DOSE = 10**9  # Far larger ones overflow in the next norm.
# By the length of the context and of the whole tree: the mean activation at each hook and layer.
WorldMeans = Mapping[tuple[int, int], Mapping[At, Float[Tensor, "1 pos ..."]]]
Means = WorldMeans | Callable[[ActivationCache, Site], Tensor]


class Edit(Protocol):
    """Plain data that says what to change at a site."""

    @property
    def site(self) -> Site: ...
    def patch(self, cache: ActivationCache) -> Patch | PathPatch:
        """For the engine: the masked write that makes this edit in one chunk of prompts."""


def _write(cache: ActivationCache, site: Site, value: Tensor, adds: bool = False) -> Patch:
    return Patch(site.hook, site.layer, cache.mask(site), value, adds)


def _copy(cache: ActivationCache, site: Site, donor: Condition | None) -> Patch:
    origin = cache.trace(donor)
    return Patch(site.hook, site.layer, cache.mask(site), origin.at(site), origin=origin)


@dataclass(frozen=True)
class Transplant:
    """Copy the activation from the donor: the pair's other prompt, or the world's edited context.

    Args:
        site: Where to patch.
        donor: For worlds, a condition such as `mirror`. By default the donor of the scan.

    Example:
        bench.release([Transplant(Site("resid_pre", 1, "obs"), donor="mirror")])
    """

    site: Site
    donor: Condition | None = None

    def patch(self, cache: ActivationCache) -> Patch:
        return _copy(cache, self.site, self.donor)


@dataclass(frozen=True)
class Resample:
    """Copy the activation at `site` from another world's records, or from the next pair's prompt.

    Example:
        bench.release([Resample(Site("z", 2, head=1))])
    """

    site: Site

    def patch(self, cache: ActivationCache) -> Patch:
        value, origin = cache.resampled(self.site)
        return replace(_write(cache, self.site, value), origin=origin)


@dataclass(frozen=True)
class Zero:
    """Set the activation at `site` to zero.

    Example:
        bench.release([Zero(Site("mlp_out", 0))])
    """

    site: Site

    def patch(self, cache: ActivationCache) -> Patch:
        return _write(cache, self.site, cache.trace().final.new_zeros(()))


@dataclass(frozen=True)
class Mean:
    """Replace the activation by its mean over other prompts.

    Args:
        site: Where to edit.
        means: From `mean_activations` for worlds, or a `PairMeans` for pairs.

    Example:
        means = mean_activations(bench.reader, bench.battery, ["z"])
        bench.release([Mean(Site("z", 2), means)])
    """

    site: Site
    means: Means = field(repr=False)

    def patch(self, cache: ActivationCache) -> Patch:
        tree, site = cache.prompts.tree, self.site
        if callable(self.means):
            return _write(cache, site, self.means(cache, site))
        try:
            mean = self.means[tree.n_context, len(tree.query)][site.hook, site.layer]
        except KeyError:
            raise EvtypeError(
                f"There is no mean of {site.hook} for prompts of {len(tree.query)} tokens; "
                "compute the means for this hook, with the battery and condition being scored."
            ) from None
        return _write(cache, site, mean)


@dataclass(frozen=True)
class Apply:
    """Replace the activation by what a function of yours makes of it.

    Args:
        site: Where to edit. Only its positions and head are taken from the function's result.
        function: It gets the whole activation, and if it takes two arguments, the donor's too. Both
            are "prompt pos d_model", or "prompt pos head feature" for a hook with heads.
        donor: For worlds, a condition such as `mirror`. By default the donor of the scan.

    Example:
        bench.release([Apply(Site("z", 2, head=1), lambda own, donor: (own + donor) / 2)])
    """

    site: Site
    function: Callable[..., Tensor]
    donor: Condition | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise EvtypeError(f"{self.function!r} is not a function; give one such as torch.relu.")
        if self.donor is not None and not takes_two(self.function):
            raise EvtypeError("This function takes no donor's activation; leave the donor out.")

    def patch(self, cache: ActivationCache) -> Patch:
        site = self.site
        others = [cache.trace(self.donor).at(site)] if takes_two(self.function) else []

        def value(own: Tensor) -> Tensor:
            # It gets copies, since a change made in place would reach other variants.
            result = self.function(*(x.clone() for x in (own, *others)))
            if not isinstance(result, Tensor) or result.shape != own.shape:
                got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
                raise EvtypeError(
                    f"The function at {site.hook} returned {got}; it must return a tensor of the "
                    f"activation's shape, here {tuple(own.shape)}."
                )
            return result.to(own)

        return Patch(site.hook, site.layer, cache.mask(site), value)


def takes_two(function: Callable[..., Any]) -> bool:
    """Whether a user's function needs a second argument."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # torch's own functions have no signature.
        pass
    return False


@dataclass(frozen=True)
class Within:
    """Make an edit only within a subspace of its site, and keep all other directions.

    Args:
        edit: Such as a `Transplant`, which gives an interchange, or a `Zero`, for an ablation.
        basis: Orthonormal columns that span the subspace, with a row for each feature of the site.

    Example:
        bench.release([Within(Transplant(Site("resid_pre", 1)), torch.eye(64)[:, :2])])
    """

    edit: Edit
    basis: Float[Tensor, "feature rank"] = field(repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.edit, Path | Within) or self.site.hook == "pattern":
            raise EvtypeError("A path or an attention pattern has no subspace; edit another site.")

    @property
    def site(self) -> Site:
        """The site of the inner edit."""
        return self.edit.site

    def patch(self, cache: ActivationCache) -> Patch:
        whole, width = self.edit.patch(cache), self.site.width(cache.network.shape)
        assert isinstance(whole, Patch)
        if self.basis.ndim != 2 or len(self.basis) != width:
            raise EvtypeError(
                f"The basis has shape {tuple(self.basis.shape)}; this site needs {width} rows."
            )
        return replace(whole, origin=None, basis=self.basis.to(cache.trace().final))


def unwrapped(edit: Edit) -> Edit:
    return edit.edit if isinstance(edit, Within) else edit


@dataclass(frozen=True)
class Knockout:
    """Stop some positions from attending to others. Their remaining weights again sum to 1.

    Args:
        site: A site with the hook `pattern`. Its rows are the positions that attend.
        source: The positions to hide from them, as a row set.

    Example:
        bench.release([Knockout(Site("pattern", 2, "query"), source="obs")])
    """

    site: Site
    source: str = "obs"

    def __post_init__(self) -> None:
        require_one_of("hook for a knockout", self.site.hook, ["pattern"])

    def patch(self, cache: ActivationCache) -> Patch:
        # `<bos>` is never cut off, and a position that would see nothing else still sees itself.
        source = cache.rows(self.source) & ~cache.rows("bos")
        if cache.rows(self.source).any() and not source.any():
            raise EvtypeError(
                "Attention to the start token cannot be knocked out; choose another --source."
            )
        sees = cache.geometry[self.site.layer].mask.isfinite()
        is_blind = ~(sees & ~source[:, None]).any(-1, keepdim=True)
        cut = source[:, None] & ~(is_blind & torch.eye(len(sees)).to(sees))
        mask = cache.mask(self.site) & cache.as_computed(self.site, cut)[:, :, None]
        return Patch(
            "attn_scores", self.site.layer, mask, cache.trace().final.new_tensor(-math.inf)
        )


@dataclass(frozen=True)
class Steer:
    """Add a multiple of one direction to the activation.

    Args:
        site: Where to add it.
        dose: The multiple.
        direction: A vector of the site's features. By default it is each prompt's own: the donor's
            activation less the recipient's, averaged over the site's positions.
        donor: For worlds, a condition such as `mirror`. By default the donor of the scan.

    Example:
        bench.release([Steer(Site("resid_pre", 2, "obs"), dose=2)])
    """

    site: Site
    dose: float = 1.0
    direction: Float[Tensor, "*feature"] | None = field(default=None, repr=False)
    donor: Condition | None = None

    def __post_init__(self) -> None:
        if self.direction is not None and self.donor is not None:
            raise EvtypeError("A direction of your own needs no donor; give one or the other.")
        if not is_between(self.dose, -MAX_DOSE, MAX_DOSE):
            raise EvtypeError(
                f"A dose of {self.dose!r:.40} is not a number within ±{MAX_DOSE:,}; give one such "
                "as 0.5."
            )
        if self.site.hook == "pattern":
            raise EvtypeError(
                "An attention pattern has no directions; steer q or k, or use a knockout."
            )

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
    query = cache.as_computed(site, cache.tensor(cache.prompts.tree.query[None]))[0]
    weight = (query[:, None] == query) & cache.as_computed(site, cache.rows(site.rows))[:, None]
    weight = weight / weight.sum(-1, keepdim=True).clamp(min=1)
    return torch.einsum("cpr,cr...->cp...", weight.to(change), change)


@dataclass(frozen=True)
class Path:
    """Patch only a direct path. The heads and MLPs in between keep their own outputs.

    Args:
        site: The receiver: `q`, `k`, `v`, `mlp_in`, or the last `resid_post` for the logits. It
            gets what the senders write in the donor's run. Paths into one receiver add up.
        senders: Sites of `z`, `mlp_out`, or layer 0's `resid_pre` for the embeddings.
        donor: For worlds, a condition such as `mirror`. By default the donor of the scan.

    Example:
        bench.release([Path(Site("k", 2, head=1), [Site("z", 1, head=3)])])
    """

    site: Site
    senders: Sequence[Site]
    donor: Condition | None = None

    def __post_init__(self) -> None:
        ends = ["q", "k", "v", "mlp_in", "resid_post"]
        require_one_of("hook for a path to end at", self.site.hook, ends)
        starts = [s.hook in ("z", "mlp_out") or s.order == (0, 0) for s in self.senders]
        if not starts or not all(starts):
            raise EvtypeError(
                "A path must start where something is written to the residual stream; give senders "
                "with the hook z or mlp_out, or layer 0's resid_pre for the embeddings."
            )
        self._require_forwards(False)

    def _require_forwards(self, is_parallel: bool) -> None:
        for sender in self.senders:
            if not feeds(sender, self.site, is_parallel):
                raise EvtypeError(
                    f"The path from {sender.node} to {self.site.node} runs backwards: a receiver "
                    f"reads only what was written before it. Choose a sender below layer "
                    f"{self.site.layer}, or a later receiver."
                )

    def patch(self, cache: ActivationCache) -> PathPatch:
        site, shape, senders = self.site, cache.network.shape, []
        self._require_forwards(shape.is_parallel)
        if site.hook == "resid_post" and site.layer != shape.layers - 1:
            raise EvtypeError(f"The logits read layer {shape.layers - 1}; end the path there.")
        for sender in self.senders:
            whole = _copy(cache, sender, self.donor)
            rows = cache.as_computed(sender, cache.rows(site.rows))
            rows = rows[..., None, None] if sender.hook == "z" else rows[..., None]
            senders.append(replace(whole, mask=whole.mask & rows))
        return PathPatch(site.hook, site.layer, cache.mask(site), site.head, senders)


@dataclass(frozen=True)
class Hold:
    """Keep the unedited activation at `site`, whatever the variant's other edits do before it.

    Example:
        bench.release([[Transplant(Site("z", 1)), Hold(Site("mlp_out", 1))]])
    """

    site: Site

    def patch(self, cache: ActivationCache) -> Patch:
        return _copy(cache, self.site, None)


@dataclass(frozen=True)
class Read:
    """Patch some positions' keys and values in one layer, but only as other positions see them.

    A plain edit of keys and values also changes what these positions read of each other, and so
    carries into later layers. This one leaves only the reading that is done in this layer.

    Args:
        layer: The layer that reads.
        rows: The positions that are read, as a row set.
        head: One head. By default all of them.
        edit: Makes the edit of the keys, and that of the values, from their site.

    Example:
        bench.release([Read(2, "obs", head=1)])
    """

    layer: int
    rows: str = "obs"
    head: int | None = None
    edit: Callable[[Site], Edit] = Transplant

    @property
    def edits(self) -> tuple[Edit, ...]:
        """The edits of the keys and of the values, and a hold on these positions' own output."""
        k, v, z = (Site(hook, self.layer, self.rows, self.head) for hook in "kvz")
        return self.edit(k), self.edit(v), Hold(z)
