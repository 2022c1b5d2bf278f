"""Places in the network, under TransformerLens's names."""

from dataclasses import dataclass

from evtype.errors import EvtypeError, require_one_of
from evtype.formats.layout import parse_rows
from evtype.models.config import ModelConfig

# In the order that a block reaches them.
HOOKS = (
    "resid_pre",
    "k",
    "v",
    "q",
    "pattern",
    "z",
    "attn_out",
    "resid_mid",
    "mlp_out",
    "resid_post",
)
HEAD_HOOKS = ("k", "v", "q", "pattern", "z")
STREAM_HOOKS = ("resid_pre", "resid_mid", "resid_post")
# Computed from a position's own input to the block, before attention.
EARLY_HOOKS = ("resid_pre", "k", "v", "q")
# Computed after positions have met, by `Block.write`.
WRITE_HOOKS = ("z", "attn_out", "resid_mid", "mlp_out", "resid_post")


@dataclass(frozen=True)
class Site:
    """A hook in one layer, at a row set, in one head or all. For a pattern, that is its readers."""

    hook: str
    layer: int
    rows: str = "all"
    head: int | None = None

    def __post_init__(self) -> None:
        require_one_of("hook", self.hook, HOOKS)
        parse_rows(self.rows)
        if self.head is not None and self.hook not in HEAD_HOOKS:
            raise EvtypeError(
                f"{self.hook} has no heads; leave the head out, "
                f"or use one of: {', '.join(HEAD_HOOKS)}."
            )

    @property
    def name(self) -> str:
        """The hook's full name in TransformerLens."""
        return f"blocks.{self.layer}.{'attn.' if self.hook in HEAD_HOOKS else ''}hook_{self.hook}"

    def check(self, config: ModelConfig) -> None:
        require_one_of("layer", self.layer, range(config.layers))
        if self.head is not None:
            require_one_of("head", self.head, range(config.heads))
