"""Places in the network, under TransformerLens's names, and the nodes of its graph."""

import re
from dataclasses import dataclass

from evtype.errors import EvtypeError, require_one_of
from evtype.models.network import Shape
from evtype.patching.options import is_whole

# In the order that a layer reaches them.
HOOKS = (
    "resid_pre",
    "k",
    "v",
    "q",
    "pattern",
    "z",
    "attn_out",
    "resid_mid",
    "mlp_in",
    "neurons",
    "mlp_out",
    "resid_post",
)
HEAD_HOOKS = ("k", "v", "q", "pattern", "z")
STREAM_HOOKS = ("resid_pre", "resid_mid", "resid_post")
# Computed from a position's own input to the layer, before attention.
EARLY_HOOKS = HOOKS[: HOOKS.index("pattern")]
# Computed after positions have met, by `Layer.write`.
WRITE_HOOKS = HOOKS[HOOKS.index("z") :]
NODE = re.compile(r"l([0-9]{1,4})(?:h([0-9]{1,4})(?:\.([qkv]))?|mlp)")


@dataclass(frozen=True)
class Site:
    """A place in the model: one kind of activation, in one layer, at some token positions.

    Args:
        hook: The kind of activation: `resid_pre`, `q`, `k`, `v`, `pattern`, `z`, `attn_out`,
            `resid_mid`, `mlp_in`, `neurons`, `mlp_out` or `resid_post`.
        layer: Counted from 0.
        rows: The positions, such as `last`, `obs.outcome` or, for pairs, an index or a span's
            column. Those of a pattern are the positions that attend.
        head: One head, for `q`, `k`, `v`, `pattern` and `z`. By default all of them.
        neuron: One hidden unit of the MLP, for `neurons`. By default all of them.

    Example:
        Site("z", 2, "last", head=1)  # What head 1 of layer 2 outputs at the last token.
    """

    hook: str
    layer: int
    rows: str = "all"
    head: int | None = None
    neuron: int | None = None

    def __post_init__(self) -> None:
        require_one_of("hook", self.hook, HOOKS)
        for name in ("layer", "head", "neuron"):
            value = getattr(self, name)
            if not is_whole(value) and (value is not None or name == "layer"):
                raise EvtypeError(
                    f"A site's {name} must be one whole number, not {value!r:.40}. To scan "
                    "several, give `patch` or `grid` a list of numbers."
                )
        object.__setattr__(self, "rows", str(self.rows))  # A position may be given as a number.
        if self.head is not None and self.hook not in HEAD_HOOKS:
            raise EvtypeError(
                f"The hook {self.hook} has no heads; leave the head out, "
                f"or choose one of: {', '.join(HEAD_HOOKS)}."
            )
        if self.neuron is not None and self.hook != "neurons":
            raise EvtypeError(
                f"The hook {self.hook} has no neurons; leave the neuron out, or choose the hook "
                "neurons."
            )

    @property
    def name(self) -> str:
        """The hook's full name in TransformerLens."""
        if self.hook == "neurons":
            return f"blocks.{self.layer}.mlp.hook_post"
        return f"blocks.{self.layer}.{'attn.' if self.hook in HEAD_HOOKS else ''}hook_{self.hook}"

    @property
    def order(self) -> tuple[int, int]:
        """Sorts sites in the order in which a forward pass reaches them."""
        return self.layer, HOOKS.index(self.hook)

    @property
    def node(self) -> str:
        """The name of the node that sends from this site, or receives at it."""
        if self.hook in STREAM_HOOKS:
            return "embed" if self.hook == "resid_pre" else "logits"
        if self.hook not in HEAD_HOOKS:
            return f"L{self.layer}MLP"
        head = f"L{self.layer}H{'*' if self.head is None else self.head}"
        return head if self.hook == "z" else f"{head}.{self.hook}"

    def check(self, shape: Shape) -> None:
        """Raise an `EvtypeError` unless a model of this `shape` has the site.

        Example:
            Site("z", 2, head=1).check(bench.network.shape)
        """
        require_one_of("layer", self.layer, range(shape.layers))
        if self.head is not None:
            require_one_of("head", self.head, range(shape.heads))
        if self.neuron is not None and self.neuron not in range(shape.mlp_width):
            raise EvtypeError(f"Unknown neuron {self.neuron}; choose 0 to {shape.mlp_width - 1}.")
        if self.hook == "resid_mid" and shape.is_parallel:
            raise EvtypeError(
                "This model runs attention and MLP side by side, so it has no resid_mid; use "
                "resid_pre or resid_post."
            )

    def width(self, shape: Shape) -> int:
        """How many numbers the site has at each position, in a model of this `shape`.

        Example:
            Site("z", 2, head=1).width(bench.network.shape)
        """
        if self.hook in HEAD_HOOKS:
            return shape.d_head * (shape.heads if self.head is None else 1)
        if self.hook == "neurons":
            return shape.mlp_width if self.neuron is None else 1
        return shape.width


def node_site(name: str, shape: Shape, receives: bool, rows: str = "all") -> Site:
    """The site at which a node such as `L9H6`, `L9H6.q` or `L3MLP` sends, or receives."""
    text, site = str(name).strip().lower(), None
    if text == ("logits" if receives else "embed"):
        site = (
            Site("resid_post", shape.layers - 1, rows) if receives else Site("resid_pre", 0, rows)
        )
    elif (found := NODE.fullmatch(text)) and found[2] is None:
        site = Site("mlp_in" if receives else "mlp_out", int(found[1]), rows)
    elif found and receives == bool(found[3]):
        site = Site(found[3] or "z", int(found[1]), rows, int(found[2]))
    if site is None or site.layer >= shape.layers or (site.head or 0) >= shape.heads:
        examples = "L0H0.q, L0H0.k, L0H0.v, L0MLP or logits" if receives else "embed, L0H0 or L0MLP"
        raise EvtypeError(
            f"Unknown node {name!r:.80} as a {'receiver' if receives else 'sender'}; write it like "
            f"{examples}, with a layer up to {shape.layers - 1} and a head up to {shape.heads - 1}."
        )
    return site


def feeds(sender: Site, receiver: Site, is_parallel: bool = False) -> bool:
    """Whether what the sender writes is in the stream that the receiver reads."""
    if is_parallel and (sender.hook, receiver.hook) == ("z", "mlp_in"):
        return sender.layer < receiver.layer
    return sender.order < receiver.order
