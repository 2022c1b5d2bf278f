"""The shape of the GPT and how its weights start."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from evtype.errors import EvtypeError
from evtype.settings import Settings


class ModelConfig(Settings):
    kind: Literal["gpt"] = "gpt"
    layers: int = Field(default=3, ge=1, le=128)
    width: int = Field(default=64, ge=2, le=8192)
    heads: int = Field(default=4, ge=1)
    mlp_width: int = Field(default=128, ge=1, le=32768)
    rotary_base: float = Field(default=500.0, gt=1)
    context: int = Field(default=640, ge=8, le=8192)
    init: Literal["tuned", "usual"] = "tuned"
    number_line: bool = True
    # How many tokens back each head of layer 0 starts by looking, in turn; empty for none.
    look_back: tuple[PositiveInt, ...] = (1, 1, 1, 2)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"A width of {self.width} cannot be split into {self.heads} heads of even size; "
                f"choose a multiple of {2 * self.heads}."
            )
        return self

    @property
    def d_head(self) -> int:
        return self.width // self.heads

    def n_parameters(self, n_symbols: int) -> int:
        per_layer = self.width * (4 * self.width + 3 + 3 * self.mlp_width)
        return self.layers * per_layer + 2 * n_symbols * self.width

    def require_room(self, length: float) -> None:
        """The answer's last digit counts too."""
        if length >= self.context:
            raise EvtypeError(
                f"A prompt would take {length + 1:.0f} tokens, but the model's context holds "
                f"{self.context}; use fewer records, variables or digits, or train with a larger "
                "model.context."
            )
