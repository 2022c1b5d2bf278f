"""Run a model with any set of edges taken from the donor, and estimate every edge's effect.

The stream is the sum of what the senders wrote. So a receiver's input, with some edges from the
donor, is a stream plus a sum of differences between what senders write here and in the donor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import Condition
from evtype.models.network import KeysValues, Layer, Network, Taps
from evtype.patching.attribution import total_metric, way_points
from evtype.patching.cache import ActivationCache, Final, Placer
from evtype.patching.graph import Edges, Graph

HOOKS = ("resid_pre", "z", "mlp_in", "mlp_out")
# For each layer, the weights and biases of every head's q, then of its k, then of its v.
Projections = list[
    tuple[Float[Tensor, "receiver d_model d_head"], Float[Tensor, "receiver 1 d_head"]]
]


def projections(network: Network) -> Projections:
    """However a model stores them, they can be read off its response to each unit vector."""
    size = 64.0  # Large beside the biases, so that subtracting those loses no digits.
    unit = size * torch.eye(network.shape.width).to(network.head.weight)
    probes, found = torch.cat([unit, 0 * unit[:1], unit[:1] - unit[1:2]])[None], []
    for layer in network.layers:
        response = _projected(layer, probes)[0].transpose(0, 1)
        bias = response[:, -2:-1]
        weight = (response[:, :-2] - bias) / size
        error = (probes[0, -1:] @ weight + bias - response[:, -1:]).abs().max()
        if error > 64 * torch.finfo(weight.dtype).eps * response.abs().max():
            raise EvtypeError(
                "This model normalises its heads together, so a head has no input of its own and "
                "no edges; use `evtype patch` instead, or choose another model."
            )
        found.append((weight.contiguous(), bias.contiguous()))
    return found


def _projected(layer: Layer, normed: Tensor) -> Float[Tensor, "context pos receiver d_head"]:
    return torch.cat([layer.for_each_head(x, 2) for x in layer.project(normed, None)], 2)


@dataclass
class EdgeRunner:
    """Positions before the first changed token are equal in both runs, and are left out."""

    graph: Graph
    projections: Projections
    cache: ActivationCache
    donor: Condition

    @cached_property
    def start(self) -> int:
        cache = self.cache
        if cache.prompts.places:
            return 0
        changed = (cache.tokens() != cache.tokens(self.donor)).any(0).int()
        return min(int(changed.argmax()), cache.prompts.tree.latest_start)

    @cached_property
    def parts(self) -> Float[Tensor, "part context pos"]:
        return self.graph.positions(self.cache)[:, :, self.start :].to(self.cache.trace().final)

    def _stored(self, hook: str, layer: int, which: Condition | None) -> Tensor:
        found = self.cache.trace(which).activations[hook, layer]
        return found if self.cache.is_trimmed(hook, layer) else found[:, self.start :]

    def _attend(self, n: int, projected: list[Tensor], taps: Taps) -> Tensor:
        cache, start, keep = self.cache, self.start, self.cache.keep(n, self.start)
        past = KeysValues(*(part[:, :, :start] for part in cache.trace().keys_values[n]))
        q, k, v = projected
        where, q = cache.geometry[n].at(slice(start, None)), q if keep is None else q[:, keep]
        return cache.network.layers[n].attend(
            (q, k, v), where, past if start else None, keep, taps
        )[0]

    def _sent(self, n: int, z: Tensor) -> Float[Tensor, "head context pos d_model"]:
        """What each head writes with this z, less what it writes in the donor."""
        layer, other = self.cache.network.layers[n], self._stored("z", n, self.donor)
        weight = torch.unflatten(layer.out.weight.T, 0, z.shape[2:])

        def written(x: Tensor) -> Tensor:
            return torch.unflatten(x.flatten(0, 1).transpose(0, 1) @ weight, 1, x.shape[:2])

        if layer.out_norm is None:
            return written(z - other)
        return written(z) * layer.gain(z) - written(other) * layer.gain(other)

    def _trimmed(self, x: Tensor) -> Tensor:
        return x[:, :, self.cache.answer_positions - self.start]

    @torch.no_grad()
    def run(self, edges: Edges, keeps: bool) -> Final:
        """Keep only these edges, and take all others from the donor; or take only these from it."""
        cache, graph, heads = self.cache, self.graph, self.graph.shape.heads
        x, parts = self._stored("resid_pre", 0, None), self.parts
        chosen = cache.tensor(edges).to(x) * (1 if keeps else -1)
        changes = x.new_empty(len(graph.senders), *x.shape)
        changes[0] = x - self._stored("resid_pre", 0, self.donor)

        def extra(receivers: Tensor | list[int]) -> Float[Tensor, "receiver context pos d_model"]:
            n_before = graph.n_before(graph.receivers[int(receivers[0])])
            found = torch.tensordot(chosen[:, receivers, :n_before], changes[:n_before], 1)
            return (found * parts[:, None, ..., None]).sum(0) if graph.row_sets else found[0]

        for n, layer in enumerate(cache.network.layers):
            first, sender = n * (3 * heads + 1), 1 + n * (heads + 1)
            stream = self._stored("resid_pre", n, self.donor) if keeps else x
            projected = _projected(layer, layer.norm(stream))
            # Most receivers of a small circuit have no edge in it, and read the stream as it is.
            if len(own := chosen[:, first : first + 3 * heads].any(2).any(0).nonzero()[:, 0]):
                weight, bias = (each[own] for each in self.projections[n])
                normed = layer.norm(extra(first + own).add_(stream)).flatten(1, 2)
                found = torch.unflatten(torch.baddbmm(bias, normed, weight), 1, x.shape[:2])
                projected[:, :, own] = found.permute(1, 2, 0, 3)
            taps = self._placing(n, edges[:, first : first + 3 * heads, 0] != keeps)
            z = self._attend(n, [*projected.chunk(3, 2)], taps)
            if cache.is_trimmed("z", n):
                x = cache.at_answers(x)
                changes, parts = self._trimmed(changes), self._trimmed(parts)
            changes[sender : sender + heads] = self._sent(n, z)

            def mlp_in(own: Tensor, n: int = n, receiver: int = first + 3 * heads) -> Tensor:
                base = self._stored("mlp_in", n, self.donor) if keeps else own
                return base + extra([receiver])[0]

            def mlp_out(
                own: Tensor, n: int = n, sender: int = sender + heads, changes: Tensor = changes
            ) -> Tensor:
                changes[sender] = own - self._stored("mlp_out", n, self.donor)
                return own

            x = layer.write(x, z, {"mlp_in": mlp_in, "mlp_out": mlp_out})
        return (cache.trace(self.donor).final if keeps else x) + extra([-1])[0]

    def _placing(self, layer: int, from_donor: Edges) -> Taps:
        """Where the donor moves tokens, a query's or key's place comes with its embedding edge."""
        cache, placer = self.cache, Placer.of(self.cache, self.cache.trace().place)
        if placer is None:
            return {}
        masks = torch.einsum("tr,tcp->cpr", cache.tensor(from_donor).to(self.parts), self.parts) > 0
        q, k, _ = masks[..., None].chunk(3, 2)
        q = cache.at_answers(q) if cache.is_trimmed("q", layer) else q
        copies = {"q": [(q, cache.trace(self.donor))], "k": [(k, cache.trace(self.donor))]}
        return {
            h: partial(placer, layer, h, copies=copies.get(h, ()))
            for h in ("q", "k", "attn_scores")
        }

    def estimates(
        self, signs: Float[Tensor, " context"], steps: int
    ) -> Float[Tensor, "part receiver sender"]:
        """Edge attribution: by how much the metrics, summed with these signs, fall without an edge.

        It is the sender's difference from the donor times the mean gradient at the receiver.
        """
        x, parts = self._stored("resid_pre", 0, None), self.parts
        changes = x.new_zeros(len(self.graph.senders), *x.shape)
        changes[0], sender = x - self._stored("resid_pre", 0, self.donor), 1
        for n in range(self.graph.shape.layers):
            by_mlp = self._stored("mlp_out", n, None) - self._stored("mlp_out", n, self.donor)
            sent = torch.cat([self._sent(n, self._stored("z", n, None)), by_mlp[None]])
            at = self.cache.keep(n, self.start)
            changes[sender : sender + len(sent), :, slice(None) if at is None else at] = sent
            sender += len(sent)
        trimmed = self._trimmed(changes), self._trimmed(parts)
        scores = torch.zeros(self.graph.exists.shape, device=x.device)
        for point in way_points(self.cache, self.donor, steps):
            for first, gradient in self._gradients(point[:, self.start :].detach(), signs):
                sent, where = (changes, parts) if gradient.shape[2] == x.shape[1] else trimmed
                n_before = self.graph.n_before(self.graph.receivers[first])
                for part, mask in enumerate(where):
                    some = gradient * mask[..., None] if self.graph.row_sets else gradient
                    found = some.flatten(1) @ sent[:n_before].flatten(1).T
                    scores[part, first : first + len(found), :n_before] += found / steps
        return scores

    def _gradients(self, x: Tensor, signs: Tensor) -> Iterator[tuple[int, Tensor]]:
        """At the inputs of the receivers from some number on: "receiver context pos d_model"."""
        streams, watched, layers = [], [], self.cache.network.layers

        def watch(activation: Tensor) -> Tensor:
            watched.append(activation.view_as(activation))
            return watched[-1]

        with torch.enable_grad():
            x.requires_grad_()
            for n, layer in enumerate(layers):
                streams.append(x.detach())
                projected = _projected(layer, layer.norm(x))
                z = self._attend(n, [*watch(projected).chunk(3, 2)], {})
                x = self.cache.at_answers(x) if self.cache.is_trimmed("z", n) else x
                x = layer.write(x, z, {"mlp_in": watch})
            *found, at_logits = torch.autograd.grad(
                total_metric(self.cache, watch(x), signs), watched
            )
        for n, (layer, stream) in enumerate(zip(layers, streams, strict=True)):
            weight, _ = self.projections[n]
            at_norm = found[2 * n].flatten(0, 1).transpose(0, 1) @ weight.mT
            with torch.enable_grad():
                copies = stream.expand(len(weight), *stream.shape).requires_grad_()
                (gradient,) = torch.autograd.grad(
                    layer.norm(copies), copies, at_norm.view_as(copies)
                )
            yield n * (len(weight) + 1), gradient
            yield n * (len(weight) + 1) + len(weight), found[2 * n + 1][None]
        yield len(self.graph.receivers) - 1, at_logits[None]
