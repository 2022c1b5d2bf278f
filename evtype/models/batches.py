"""Training batches for the GPT, and its loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from evtype.evidence import Samples
from evtype.formats.format import Format
from evtype.formats.tree import Tree
from evtype.models.gpt import GPT


@dataclass(frozen=True)
class TokenBatch:
    """Each query is followed by all but the last digit of one drawn answer."""

    tokens: Int[np.ndarray, "context pos"]
    labels: Float[np.ndarray, "context answer symbol"]
    tree: Tree

    @property
    def n_tokens(self) -> int:
        return self.tokens.size

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, contexts: slice) -> "TokenBatch":
        return TokenBatch(self.tokens[contexts], self.labels[contexts], self.tree)


def make_batch(samples: Samples, form: Format) -> TokenBatch:
    answers = form.write(samples.answers)  # context query draw digit
    shown, n_symbols = answers[:, :, 0], len(form.symbols)
    # A digit's label is the histogram over the draws that agree with the digits shown before it.
    agrees = np.ones(answers.shape, dtype=bool)
    agrees[..., 1:] = np.logical_and.accumulate(answers == shown[:, :, None], -1)[..., :-1]
    weights = samples.weights[..., None] * agrees
    weights /= weights.sum(2, keepdims=True)
    bins = np.arange(shown.size).reshape(shown.shape)[:, :, None] * n_symbols + answers
    counts = np.bincount(bins.ravel(), weights.ravel(), shown.size * n_symbols)
    chain = tuple(range(-1, form.digits - 2))
    prompts = form.prompts(samples.evidence, samples.queries, shown[..., :-1], chain)
    labels = counts.astype(np.float32).reshape(len(shown), -1, n_symbols)
    return TokenBatch(prompts.tokens, labels, prompts.tree)


def answer_loss(
    model: GPT, batch: TokenBatch, forward: Callable[..., Tensor] = GPT.forward
) -> Tensor:
    """Cross-entropy per answer digit. Nothing else in a prompt is predicted."""
    device = next(model.parameters()).device
    tokens, labels = (
        torch.from_numpy(array).to(device, non_blocking=True)
        for array in (batch.tokens, batch.labels)
    )
    logits = forward(model, tokens, *model.place(batch.tree))
    return -(labels * logits.log_softmax(-1)).sum(-1).mean()
