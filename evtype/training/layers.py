"""The layers that several kinds of network share."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

NORM_EPSILON = 1e-6
# F.linear's MKL leaves AVX-512 unused on AMD processors, so there oneDNN is twice as fast. Without
# AVX-512 it is no faster, and takes a millisecond to prepare each new shape.
USE_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def rms_norm(x: Float[Tensor, "... width"], epsilon: float = NORM_EPSILON) -> Tensor:
    # On a CPU, F.rms_norm copies bfloat16 to float32 and back, which costs a twentieth of a step.
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + epsilon)


def gated(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


class Gated(nn.Module):
    """A SwiGLU layer. Without `d_out` it gives its hidden units."""

    def __init__(
        self, d_in: int, hidden: int, d_out: int | None = None, bias: bool = False
    ) -> None:
        super().__init__()
        self.gate, self.up = nn.Linear(d_in, hidden), nn.Linear(d_in, hidden)
        self.down = nn.Linear(hidden, d_out, bias) if d_out else nn.Identity()

    def forward(self, x: Float[Tensor, "... d_in"]) -> Float[Tensor, "... d_out"]:
        return self.down(gated(self.gate(x), self.up(x)))


def frozen_linear(
    x: Float[Tensor, "... d_in"], weight: Tensor, bias: Tensor | None = None, gelu: bool = False
) -> Float[Tensor, "... d_out"]:
    """A product with weights that get no gradient, followed by the tanh form of GELU if asked."""
    suits = x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.numel() and USE_ONEDNN
    if not suits or torch.is_autocast_enabled("cpu"):
        product = F.linear(x, weight, bias)
    elif torch.is_grad_enabled() and x.requires_grad:
        product = _FrozenProduct.apply(x, weight, bias)
    else:
        after: Any = ("gelu", [], "tanh") if gelu else ("none", [], "")
        return torch.ops.mkldnn._linear_pointwise(
            x, getattr(weight, "packed", weight), bias, *after
        )
    return F.gelu(product, approximate="tanh") if gelu else product


def pack(weight: Tensor) -> None:
    """Keep a second copy in oneDNN's own layout, which makes a wide layer a fifth faster."""
    if USE_ONEDNN and weight.is_cpu and weight.dtype == torch.float32:
        weight.packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 512)  # type: ignore[attr-defined]


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return frozen_linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return frozen_linear(gradient, context.weight.T), None, None


def use_fast_products(model: nn.Module) -> None:
    """Send every linear layer of a model that is no longer trained through `frozen_linear`."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.forward = partial(_frozen_forward, module)  # type: ignore[method-assign]


def _frozen_forward(layer: nn.Linear, x: Tensor) -> Tensor:
    return frozen_linear(x, layer.weight, layer.bias)
