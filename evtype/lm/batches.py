"""Training batches for the GPT, and its loss."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from evtype.evidence import Samples
from evtype.lm.gpt import Run
from evtype.lm.prompts import Tree, write_prompts
from evtype.lm.tokenizer import SYMBOLS, Format


@dataclass(frozen=True)
class Batch:
    """Each query is followed by all but the last digit of one drawn answer."""

    tokens: Int[np.ndarray, "context pos"]
    labels: Float[np.ndarray, "context answer symbol"]
    tree: Tree

    @property
    def n_tokens(self) -> int:
        return self.tokens.size

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, contexts: slice) -> "Batch":
        return Batch(self.tokens[contexts], self.labels[contexts], self.tree)


def make_batch(samples: Samples, form: Format) -> Batch:
    answers = form.write(samples.answers)  # context query draw digit
    shown = answers[:, :, 0]
    # A digit's label is the histogram over the draws that agree with the digits shown before it.
    agrees = np.ones(answers.shape, dtype=bool)
    agrees[..., 1:] = np.logical_and.accumulate(answers == shown[:, :, None], -1)[..., :-1]
    weights = samples.weights[..., None] * agrees
    weights /= weights.sum(2, keepdims=True)
    bins = np.arange(shown.size).reshape(shown.shape)[:, :, None] * len(SYMBOLS) + answers
    counts = np.bincount(bins.ravel(), weights.ravel(), shown.size * len(SYMBOLS))
    chain = tuple(range(-1, form.digits - 2))
    prompts = write_prompts(samples.evidence, samples.queries, form, shown[..., :-1], chain)
    labels = counts.astype(np.float32).reshape(len(shown), -1, len(SYMBOLS))
    return Batch(prompts.tokens, labels, prompts.tree)


def answer_loss(model: nn.Module, batch: Batch, run: Run | None = None) -> Tensor:
    """Cross-entropy per answer digit. Nothing else in a prompt is predicted."""
    device = next(model.parameters()).device
    tokens, labels = (
        torch.from_numpy(array).to(device, non_blocking=True)
        for array in (batch.tokens, batch.labels)
    )
    logits: Tensor = model(tokens, batch.tree, run)
    return -(labels * logits.log_softmax(-1)).sum(-1).mean()
