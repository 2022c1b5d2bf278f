"""From logits to numbers. Every prefix of an answer is in the tree; nothing is sampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Evidence, Queries
from evtype.formats.format import Format
from evtype.formats.tree import Prompts
from evtype.settings import choices

Decoding = Literal["expectation", "greedy"]
# Each further digit would make the tree ten times larger.
MAX_DIGITS_READ = 3


@dataclass(frozen=True)
class Readout:
    """Reads the first `max_digits` digits of an answer; any others count as their mid-range."""

    form: Format
    decoding: Decoding = "expectation"
    max_digits: int = MAX_DIGITS_READ

    def __post_init__(self) -> None:
        require_one_of("decoding", self.decoding, choices(Decoding))
        if not 1 <= self.max_digits <= MAX_DIGITS_READ:
            raise EvtypeError(f"max_digits = {self.max_digits}; choose 1 to {MAX_DIGITS_READ}.")

    @cached_property
    def numbers(self) -> Int[np.ndarray, "number digit"]:
        """The tokens of every well-formed answer, in rising order."""
        whole = Format(resolution=1, digits=min(self.form.digits, self.max_digits))
        return whole.write(np.arange(-whole.max_count, whole.max_count + 1.0))

    @cached_property
    def values(self) -> Float[np.ndarray, " number"]:
        count = np.arange(len(self.numbers)) - len(self.numbers) // 2
        unit = self.form.place_values[self.numbers.shape[1] - 1]
        return np.asarray((count * unit + np.sign(count) * (unit - 1) / 2) * self.form.resolution)

    @cached_property
    def _prefixes(self) -> dict[tuple[int, ...], int]:
        """Which of a query's answer positions predicts the digit after each prefix."""
        depths = range(self.numbers.shape[1])
        unique = dict.fromkeys(
            tuple(number[:n]) for n in depths for number in self.numbers.tolist()
        )
        return {prefix: position for position, prefix in enumerate(unique)}

    @cached_property
    def _positions(self) -> Int[np.ndarray, "number digit"]:
        return np.array(
            [
                [self._prefixes[tuple(number[:n])] for n in range(len(number))]
                for number in self.numbers
            ]
        )

    def prompts(self, evidence: Evidence, queries: Queries) -> Prompts:
        prefixes = list(self._prefixes)[1:]
        digits = np.array([prefix[-1] for prefix in prefixes], dtype=np.int64)
        parents = tuple(self._prefixes[prefix[:-1]] - 1 for prefix in prefixes)
        return self.form.prompts(evidence, queries, digits[None, None], parents)

    def log_probabilities(
        self, logits: Float[Tensor, "context answer symbol"]
    ) -> Float[Tensor, "context query number"]:
        """Of each well-formed number; the rest of the mass is on malformed answers."""
        per_query = logits.reshape(len(logits), -1, len(self._prefixes), logits.shape[-1])
        if self.decoding == "greedy":
            best = per_query.argmax(-1, keepdim=True)
            per_query = torch.full_like(per_query, -torch.inf).scatter(-1, best, 0.0)
        positions, tokens = (torch.from_numpy(index) for index in (self._positions, self.numbers))
        return per_query.log_softmax(-1)[:, :, positions, tokens].sum(-1)

    def read(
        self, logits: Float[Tensor, "context answer symbol"]
    ) -> tuple[Float[Tensor, "context query"], Float[Tensor, "context query"]]:
        """The expected answer, and the well-formed mass. A malformed greedy answer is NaN and 0."""
        log_p = self.log_probabilities(logits)
        return log_p.softmax(-1) @ torch.from_numpy(self.values).to(log_p), log_p.exp().sum(-1)
