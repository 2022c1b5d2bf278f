"""Pairs of one form as the engine takes them, and the metrics that are read off their logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.patching.cache import ActivationCache, Final
from evtype.patching.edits import takes_two
from evtype.patching.pairs import Pair
from evtype.patching.sites import Site

MetricName = Literal["logit_diff", "log_prob", "kl"]
# A function gets the next token's logits, "pair symbol", and if it takes two, those pairs' rows.
type Metric = MetricName | Callable[..., Float[Tensor, " pair"]]
LOGITS_AT_ONCE = 2**23


def lined_up_by(site: Site, pairs: Sequence[Pair]) -> str:
    """The row set by which a site is lined up between these pairs."""
    if site.hook == "pattern" and len({pair.form for pair in pairs}) > 1:
        raise EvtypeError(
            "An attention pattern fits only prompts and answers of its own lengths; give pairs of "
            "equal lengths, or edit z."
        )
    return "prompt" if site.hook == "pattern" else site.rows


@dataclass
class PairCache(ActivationCache):
    pairs: Sequence[Pair]
    measure: Metric
    recipient: str
    others: Sequence[PairCache] = ()  # For each pair, the one that it is resampled from.

    @cached_property
    def weights(self) -> Float[Tensor, "context 1"]:
        return torch.ones(len(self.pairs), 1, device=self.network.device)

    def resampled(self, site: Site) -> tuple[Tensor, None]:
        rows, found = lined_up_by(site, [*self.pairs, *(o.pairs[0] for o in self.others)]), []
        for pair, other in zip(self.pairs, self.others, strict=True):
            slots = pair.slots(rows)
            at = other.pairs[0].filling(rows, slots.max() + 1)[slots]
            found.append(other.trace().at(site)[0, self.tensor(at)])
        return torch.stack(found), None

    def read(self, final: Final) -> Float[Tensor, "*variant context 1"]:
        if self.measure == "logit_diff" and final.shape[-2] == 1:
            # Two rows of the unembedding are enough, where all would cost several layers' time.
            both = self.tensor(np.array([[*pair.answer, *pair.foil] for pair in self.pairs]))
            return -self.network.unembed(final, both)[..., 0, :].diff()
        runs = final.reshape(-1, *final.shape[-3:])
        size = max(1, LOGITS_AT_ONCE // (runs[0, ..., 0].numel() * len(self.network.head.weight)))
        found = [self._measured(self.network.unembed(some)) for some in runs.split(size)]
        return torch.cat(found).view(*final.shape[:-2], 1)

    def _measured(
        self, logits: Float[Tensor, "variant context answer symbol"]
    ) -> Float[Tensor, "variant context"]:
        if callable(self.measure):
            return torch.stack([self._own(self.measure, each[:, 0]) for each in logits])
        chances, (_, n_answer, n_foil) = logits.log_softmax(-1), self.pairs[0].form
        if self.measure == "kl":
            clean = self._clean_chances[:, :n_answer]
            return (clean.exp() * (clean - chances[:, :, :n_answer])).sum((2, 3))

        def total(name: str, positions: list[int]) -> Tensor:
            tokens = self.tensor(np.array([getattr(pair, name) for pair in self.pairs]))
            return chances[:, torch.arange(len(tokens))[:, None], positions, tokens].sum(-1)

        answer = total("answer", [*range(n_answer)])
        if self.measure == "log_prob":
            return answer
        return answer - total("foil", [0, *range(n_answer, n_answer + n_foil - 1)])

    @cached_property
    def _clean_chances(self) -> Float[Tensor, "context answer symbol"]:
        clean = self.trace(None if self.recipient == "clean" else "clean")
        return self.network.unembed(clean.final).log_softmax(-1)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The pairs' own columns, with the tokens of any answer and foil."""
        rows = [{**p.texts, "answer_ids": [*p.answer], "foil_ids": [*p.foil]} for p in self.pairs]
        return pd.DataFrame(rows, self.ids)

    def _own(self, function: Callable[..., Tensor], logits: Tensor) -> Float[Tensor, " context"]:
        found = function(logits, self.table.copy()) if takes_two(function) else function(logits)
        if np.shape(found) != (len(logits),):
            raise EvtypeError(
                f"The metric returned shape {tuple(np.shape(found))} for logits of shape "
                f"{tuple(logits.shape)}; it must return one number for each pair, the first axis."
            )
        return torch.as_tensor(found).to(logits)
