"""Training batches for the GPT, and its loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from evtype.evidence import SampleConfig, Samples
from evtype.formats.format import Format
from evtype.formats.tree import Prompts, Tree, share_prefixes
from evtype.models.gpt import GPT


@dataclass(frozen=True)
class TokenBatch:
    """Each query is followed by all but the last digit of one drawn answer."""

    tokens: Int[np.ndarray, "context pos"]
    labels: Float[np.ndarray, "context answer symbol"]
    tree: Tree
    context_loss: float = 0.0

    @property
    def n_tokens(self) -> int:
        return self.tokens.size

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, contexts: slice) -> TokenBatch:
        return replace(self, tokens=self.tokens[contexts], labels=self.labels[contexts])


def make_batch(samples: Samples, form: Format, config: SampleConfig | None = None) -> TokenBatch:
    answers = form.write(samples.answers)  # context query draw digit
    shown, n_symbols = answers[:, :, 0], len(form.symbols)
    # A digit's label is the histogram over the draws that agree with the digits shown before it.
    agrees = np.ones(answers.shape, dtype=bool)
    agrees[..., 1:] = np.logical_and.accumulate(answers == shown[:, :, None], -1)[..., :-1]
    weights = samples.weights[..., None] * agrees
    weights /= weights.sum(2, keepdims=True)
    if samples.emphasis is not None:
        weights *= samples.emphasis[..., None, None]
    bins = np.arange(shown.size).reshape(shown.shape)[:, :, None] * n_symbols + answers
    counts = np.bincount(bins.ravel(), weights.ravel(), shown.size * n_symbols)
    chain = tuple(range(-1, form.digits - 2))
    prompts = form.prompts(samples.evidence, samples.queries, shown[..., :-1], chain)
    if samples.contexts_each > 1 or (config and config.every_outcome):
        prompts = share_prefixes(prompts, samples.contexts_each)
    labels = counts.astype(np.float32).reshape(len(prompts.tokens), -1, n_symbols)
    return TokenBatch(prompts.tokens, labels, prompts.tree, config.context_loss if config else 0.0)


def merged(batch: TokenBatch) -> TokenBatch:
    """The same prompts, in which the tokens that all queries begin with stand only once."""
    prompts = share_prefixes(Prompts(batch.tokens, batch.tree))
    return replace(batch, tokens=prompts.tokens, tree=prompts.tree)


def answer_loss(
    model: GPT, batch: TokenBatch, forward: Callable[..., Tensor] = GPT.forward
) -> Tensor:
    """Cross-entropy per answer digit, and if it has a weight, per token of the context."""
    device = next(model.parameters()).device
    tokens, labels = (
        torch.from_numpy(array).to(device, non_blocking=True)
        for array in (batch.tokens, batch.labels)
    )
    where, answers = model.place(batch.tree)
    if not batch.context_loss:
        return -(labels * forward(model, tokens, where, answers).log_softmax(-1)).sum(-1).mean()
    targets = np.flatnonzero((batch.tree.query < 0) & (batch.tree.parent >= 0))
    before = torch.from_numpy(batch.tree.parent[targets]).to(device)
    log_p = forward(model, tokens, where, torch.cat([answers, before])).log_softmax(-1)
    of_answers, of_context = log_p.split([len(answers), len(before)], 1)
    next_tokens = of_context.take_along_dim(tokens[:, targets.tolist(), None], 2)
    per_token = next_tokens.sum() / max(next_tokens.numel(), 1)
    return -(labels * of_answers).sum(-1).mean() - batch.context_loss * per_token
