"""A Hugging Face causal language model as a reader of evidence in plain text."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import Evidence, Queries
from evtype.formats.tree import ancestry
from evtype.formats.wording import Wording
from evtype.models.hub import network_of, untrained_like
from evtype.models.network import Network
from evtype.models.plain import PlainPrompts
from evtype.progress import Progress, silent
from evtype.scoring import Answers

# The token ids of a prompt with each candidate after it, and where the candidates part ways.
Completions = list[tuple[list[int], int]]
PROMPTS_PER_PASS = 8


@dataclass(frozen=True)
class PublicReader:
    """The answer is the expectation over the candidate numbers."""

    model: Any
    tokenizer: Any
    wording: Wording
    progress: Progress = silent

    @cached_property
    def network(self) -> Network:
        return network_of(self.model)

    def untrained(self, seed: int) -> PublicReader:
        return replace(self, model=untrained_like(self.model, seed))

    def encode(self, evidence: Evidence, queries: Queries) -> Completions:
        """Whole texts are tokenised, since a tokenizer may merge across any seam."""
        encoded = []
        for texts in self.wording.completions(evidence, queries):
            ids = self.tokenizer(texts, return_attention_mask=False)["input_ids"]
            if len(set(map(tuple, ids))) < len(ids):
                raise EvtypeError(
                    "This model's tokenizer cannot tell the numbers -9 to 9 apart in English text; "
                    "give another model. For a model trained by evtype, give its run's folder."
                )
            parting = next(n for n, at in enumerate(zip(*ids, strict=False)) if len(set(at)) > 1)
            encoded += [(each, parting) for each in ids]
        room = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        if room and (length := max(len(ids) for ids, _ in encoded)) > room:
            raise EvtypeError(
                f"A prompt takes {length} tokens, but the model's context holds {room}; use fewer "
                "records or variables, or a model with a longer context."
            )
        return encoded

    def plain_prompts(self, evidence: Evidence, queries: Queries) -> PlainPrompts:
        each, single = queries.one_by_one(evidence)
        ids, layout = self.wording.tokenized(each, single, self.tokenizer)
        decode = partial(self.tokenizer.decode, skip_special_tokens=True)
        return PlainPrompts(torch.from_numpy(ids), single.value[:, 0], layout, decode)

    def shared(self, encoded: Completions) -> Float[Tensor, " completion"]:
        """Log-probabilities from one pass over a tree, in which each prefix is computed once."""
        positions: dict[tuple[int, int], int] = {}
        picks = []
        for number, (ids, parting) in enumerate(encoded):
            position = -1
            for place, token in enumerate(ids[:-1], 1):
                position = positions.setdefault((position, token), len(positions))
                if place >= parting:
                    picks.append((number, position, ids[place]))
        parents, tokens = zip(*positions, strict=True)
        device, dtype = self.model.device, self.model.dtype
        sees = torch.from_numpy(ancestry(parents)).to(device)
        owner, at, following = torch.tensor(picks, device=device).T
        kept, at = at.unique(return_inverse=True)
        hidden = torch.zeros_like(sees, dtype=dtype).masked_fill(~sees, torch.finfo(dtype).min)
        logits = (
            self.model(
                input_ids=torch.tensor([tokens], device=device),
                attention_mask=hidden[None, None],
                position_ids=sees.sum(1)[None] - 1,
                logits_to_keep=kept,
                use_cache=False,
            )
            .logits[0]
            .float()
        )
        chances = logits.log_softmax(-1)[at, following]
        return chances.new_zeros(len(encoded)).index_add_(0, owner, chances)

    def apart(self, encoded: Completions) -> Float[Tensor, " completion"]:
        """The same, with each candidate as a prompt of its own."""
        totals = []
        for start in range(0, len(encoded), PROMPTS_PER_PASS):
            some = encoded[start : start + PROMPTS_PER_PASS]
            # Padding comes last, where a causal model does not see it.
            ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(i) for i, _ in some], True)
            n_kept = ids.shape[1] - min(parting for _, parting in some)
            ids = ids.to(self.model.device)
            logits = self.model(input_ids=ids[:, :-1], logits_to_keep=n_kept).logits[:, -n_kept:]
            chances = (
                logits.float().log_softmax(-1).take_along_dim(ids[:, -n_kept:, None], 2)[..., 0]
            )
            first = ids.shape[1] - n_kept
            totals += [
                each[parting - first : len(own) - first].sum()
                for each, (own, parting) in zip(chances, some, strict=True)
            ]
        return torch.stack(totals)

    def _method(self, encoded: Completions) -> Callable[[Completions], Tensor]:
        """A tree needs attention that obeys a mask and positions; ALiBi or a recurrence do not."""
        # In 16 bits rounding alone moves a log-probability by about 0.1, so several are compared.
        rounding = max(1e-3, 32 * torch.finfo(self.model.dtype).eps)
        last = slice(-1 if self.model.dtype.itemsize > 2 else -PROMPTS_PER_PASS, None)
        try:
            gap = self.shared(encoded)[last] - self.apart(encoded[last])
            agrees = bool(gap.abs().mean() <= rounding)
        except RuntimeError, TypeError, ValueError, IndexError:
            agrees = False
        return self.shared if agrees else self.apart

    @torch.inference_mode()
    def __call__(self, evidence: Evidence, queries: Queries) -> Answers:
        method, found = self._method(self.encode(evidence[:1], queries[:1])), []
        for at in range(len(evidence)):
            found.append(method(self.encode(evidence[[at]], queries[[at]])))
            self.progress("Reading contexts", at + 1, len(evidence))
        chances = torch.stack(found).view(*queries.value.shape, -1).double().cpu()
        if chances.isnan().any():
            raise EvtypeError(
                f"This model's probabilities are not numbers in {self.model.dtype}; save it in "
                "float32 or bfloat16, or give another model."
            )
        value = chances.softmax(-1).numpy() @ self.wording.candidates * self.wording.resolution
        clipped = self.wording.clipped(evidence.values).sum((1, 2))
        return Answers(value, np.exp(chances.numpy()).sum(-1), clipped)
