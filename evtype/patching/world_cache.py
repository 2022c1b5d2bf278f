"""The lab's contexts as the engine takes them, and an edited model as a reader of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from evtype.evidence import Evidence, Queries
from evtype.models.public import PublicReader
from evtype.models.reader import ModelReader
from evtype.models.readout import Readout
from evtype.patching.alignment import align
from evtype.patching.cache import ActivationCache, Final, Needs
from evtype.patching.engine import edited_values, needs_of
from evtype.patching.variants import Variant, with_donor
from evtype.patching.worded import Candidates, align_worded
from evtype.scoring import Answers

TokenReader = ModelReader | PublicReader


@dataclass
class WorldCache(ActivationCache):
    """The values are the expected answers, and the metric is their slope in the queried value."""

    evidence: Evidence
    queries: Queries
    readout: Readout | Candidates
    slope_weights: Float[np.ndarray, "context query"]

    def read(self, final: Final) -> Float[Tensor, "*variant context query"]:
        answers, _ = self.readout.read(self.network.unembed(final).flatten(0, -3))
        return answers.view(*final.shape[:-2], -1)

    @cached_property
    def weights(self) -> Float[Tensor, "context query"]:
        return self.tensor(self.slope_weights).float()


def caches(
    reader: TokenReader,
    evidence: Evidence,
    queries: Queries,
    needs: Needs,
    ids: Int[np.ndarray, " context"] | None = None,
    slope_weights: Float[np.ndarray, "context query"] | None = None,
) -> Iterator[WorldCache]:
    readout: Readout | Candidates
    if isinstance(reader, PublicReader):
        aligned, readout = align_worded(reader, evidence, queries, needs.donors)
    else:
        aligned, readout = align(reader, evidence, queries, needs.donors), reader.readout
    ids = np.arange(len(evidence)) if ids is None else ids
    weights = queries.value if slope_weights is None else slope_weights
    for at in reader.network.chunks(*aligned.tokens[None].shape):
        yield WorldCache(
            reader.network,
            aligned[at],
            needs,
            ids[at],
            evidence[at],
            queries[at],
            readout,
            weights[at],
        )


def caches_for(
    reader: TokenReader, evidence: Evidence, queries: Queries, variants: Sequence[Variant]
) -> Iterator[WorldCache]:
    needs = needs_of([with_donor(variants)], reader.network.shape)
    return caches(reader, evidence, queries, needs)


def edited_logits(
    cache: ActivationCache, variants: Sequence[Variant]
) -> Float[Tensor, "variant context answer symbol"]:
    return edited_values(cache, [*map(with_donor, variants)], read=cache.network.unembed)


@dataclass(frozen=True)
class EditedReader:
    """A model with edits, as a reader that can be scored like any other.

    Args:
        reader: The model, such as `bench.reader`.
        edits: One edit, or a list to be made together. One that names no donor takes from `zero`.

    Example:
        blind = EditedReader(bench.reader, Knockout(Site("pattern", 2, "query")))
        evtype.score_readers({"blind": blind}, bench.battery)
    """

    reader: TokenReader
    edits: Variant

    def __call__(self, evidence: Evidence, queries: Queries) -> Answers:
        found = [
            torch.stack(cache.readout.read(edited_logits(cache, [self.edits])[0]))
            for cache in caches_for(self.reader, evidence, queries, [self.edits])
        ]
        value, mass = torch.cat(found, 1).double().cpu().numpy()
        reader = self.reader
        form = reader.wording if isinstance(reader, PublicReader) else reader.readout.form
        return Answers(value, mass, form.clipped(evidence.values).sum((1, 2)))
