"""How a model is optimised."""

from typing import Literal

from pydantic import Field

from evtype.settings import Settings, Share


class TrainingConfig(Settings):
    steps: int = Field(default=2000, ge=1, le=10**9)
    batch: int = Field(default=32, ge=1, le=65536)
    # Contexts per forward pass, to save memory; the gradient is that of the whole batch.
    micro_batch: int | None = Field(default=None, ge=1)
    optimizer: Literal["muon", "adamw"] = "muon"
    rate: float = Field(default=0.01, gt=0)
    embedding_rate_factor: float = Field(default=2.0, ge=0)
    weight_decay: float = Field(default=0.01, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    warmup: int = Field(default=50, ge=0)
    # The share of the steps, at the end, over which the rate falls linearly to zero.
    decay: Share = 0.4
    clip: float | None = Field(default=None, gt=0)
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    compile: Literal["auto", True, False] = "auto"

    def rate_factor(self, step: int) -> float:
        """The share of the peak rate for the update that follows `step` finished ones."""
        rising = (step + 1) / max(self.warmup, 1)
        falling = (self.steps - step) / max(self.decay * self.steps, 1)
        return min(rising, 1.0, falling)
