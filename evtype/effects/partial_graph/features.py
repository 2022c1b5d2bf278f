"""What the network is told of each cell. Nothing here sees the knowledge.

With hints, cells also carry three ridge regressions of the outcome, fitted to the context: on the
treatment, on all columns, and on those with their products with the treatment. A small network
would spend its whole training learning such sums; with them it learns which to trust.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from evtype.effects.partial_graph.ancestry import CAUSE, OUTCOME

CLIP = 6.0
N_PLAIN, N_HINTS, N_FITS = 8, 17, 3


class Fit(NamedTuple):
    coefficients: Float[Tensor, "task input"]
    # For a context row, from the other rows alone, so that it looks like a query's.
    predicted: Float[Tensor, "task row"]
    leverage: Float[Tensor, "task row"]
    log_error: Float[Tensor, "task 1"]


def ridge(inputs: Float[Tensor, "task row input"], y: Float[Tensor, "task context"]) -> Fit:
    """The first two inputs are free. The rest are shrunk as far as a first fit suggests."""
    own = inputs[:, : y.shape[1]]
    gram, moment = own.mT @ own, own.mT @ y[..., None]
    is_shrunk = torch.arange(inputs.shape[2], device=y.device) >= 2
    penalty = y.new_full((len(y), inputs.shape[2]), 3.0)
    for _ in range(2):
        inverse = torch.linalg.inv(gram + torch.diag_embed(penalty.where(is_shrunk, 0.05)))
        coefficients = (inverse @ moment)[..., 0]
        predicted = (inputs @ coefficients[..., None])[..., 0]
        leverage = ((inputs @ inverse) * inputs).sum(2)
        weight = (1 - leverage[:, : y.shape[1]]).clamp(min=0.02)
        left_out = (y - predicted[:, : y.shape[1]]) / weight
        error = left_out.square().mean(1, keepdim=True)
        # Each input's prior variance leans on its own coefficient and on those of the others.
        squares = coefficients.square()
        usual = (squares * is_shrunk).sum(1, keepdim=True) / is_shrunk.sum().clamp(min=1)
        penalty = (error / (0.7 * squares + 0.3 * usual + 1e-6)).clamp(min=0.1)
    predicted = torch.cat([y - left_out, predicted[:, y.shape[1] :]], 1)
    return Fit(coefficients, predicted, leverage, (error + 1e-4).log() / 4)


def describe(
    context: Float[Tensor, "task context column"],
    queries: Float[Tensor, "task query column"],
    masked: Bool[Tensor, " task"],
    hints: bool,
) -> tuple[Float[Tensor, "task row column feature"], Float[Tensor, "task row fit"]]:
    """The features of every cell, context first, and each row's predictions."""
    n_context, n_columns = context.shape[1:]
    column = torch.arange(n_columns, device=context.device)
    in_query = (column == CAUSE) | ((column > OUTCOME) & ~masked[:, None, None])
    known = torch.cat([torch.ones_like(context), in_query.expand_as(queries)], 1)
    value = torch.cat([context, queries], 1).clamp(-CLIP, CLIP) * known
    t, y = value[..., CAUSE, None], value[..., OUTCOME, None]
    size = [value.new_tensor(n_context**-0.5 * 8), value.new_tensor(n_columns**-0.5)]
    features = [value, known, t, y, (value * y).asinh(), (value * t).asinh(), *size]
    if not hints:
        return torch.stack(torch.broadcast_tensors(*features), -1), value[..., :0]

    x, y_own = value[..., OUTCOME + 1 :], context[..., OUTCOME].clamp(-2 * CLIP, 2 * CLIP)
    inputs = torch.cat([torch.ones_like(t), t, x, x * t], 2)
    fits = [ridge(inputs[..., :n], y_own) for n in (2, n_columns, inputs.shape[2])]
    own = value[:, :n_context]
    with_t, with_y = ((own * own[..., at, None]).mean(1, keepdim=True) for at in (CAUSE, OUTCOME))
    # By column: the outcome's own place holds the intercept.
    slope = fits[1].coefficients[:, None, [1, 0, *range(2, n_columns)]]
    crossed = F.pad(fits[2].coefficients[:, None, n_columns:], (2, 0))
    features += [with_t, with_y, slope, (slope * value).asinh(), (crossed * value * t).asinh()]
    features += [slope * with_t * 3, (slope * with_t * t * 3).asinh()]
    features.append(fits[2].leverage[..., None].asinh())
    for fit in fits:
        predicted = fit.predicted[..., None].clamp(-CLIP, CLIP)
        residual = (y - predicted) * known[..., OUTCOME, None]
        features += [predicted / 2, fit.log_error[..., None], residual]
    predictions = torch.stack([fit.predicted for fit in fits], -1)
    return torch.stack(torch.broadcast_tensors(*features), -1), predictions
