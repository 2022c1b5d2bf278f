"""The layers that several kinds of network share."""

from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

NORM_EPSILON = 1e-6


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


def linear(x: Float[Tensor, "... d_in"], layer: nn.Linear) -> Float[Tensor, "... d_out"]:
    if x.is_cpu and not torch.is_grad_enabled() and torch.backends.mkldnn.is_available():
        # As a 1×1 convolution the product goes to oneDNN. In float32 that is two to three times
        # as fast on AMD processors as MKL, which F.linear would use.
        image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
        product = F.conv2d(image, layer.weight[..., None, None], layer.bias)
        return product.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
    return F.linear(x, layer.weight, layer.bias)


def use_fast_products(model: nn.Module, *like_linear: type) -> None:
    """Send every linear layer of a model through `linear`."""
    for module in model.modules():
        if type(module) in (nn.Linear, *like_linear):
            module.forward = partial(linear, layer=module)  # type: ignore[arg-type]
