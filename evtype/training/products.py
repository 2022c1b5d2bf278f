"""Linear layers that are faster on a CPU when no gradient is needed."""

from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn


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
