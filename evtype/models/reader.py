"""A GPT as a reader: evidence and queries in, expected outcomes out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from evtype.evidence import Evidence, Queries
from evtype.formats.tree import Prompts
from evtype.models.gpt import GPT
from evtype.models.readout import Readout
from evtype.scoring import Answers

# Numbers in a chunk's largest activation: a CPU is fastest while they stay in its cache.
CHUNK_SIZE = {"cpu": 2**20, "cuda": 2**27}


@dataclass(frozen=True)
class ModelReader:
    model: GPT
    readout: Readout

    @property
    def device(self) -> torch.device:
        return self.model.embed.weight.device

    def prompts(self, evidence: Evidence, queries: Queries) -> Prompts:
        length = self.readout.form.length(
            evidence.n_passive, evidence.n_probes, evidence.values.shape[2]
        )
        self.model.config.require_room(length)
        return self.readout.prompts(evidence, queries)

    def tensor(self, tokens: Int[np.ndarray, "context pos"]) -> Int[Tensor, "context pos"]:
        return torch.from_numpy(tokens).to(self.device)

    def contexts_per_chunk(self, n_positions: int) -> int:
        config = self.model.config
        per_context = n_positions * max(config.heads * n_positions, config.mlp_width)
        return max(1, CHUNK_SIZE.get(self.device.type, CHUNK_SIZE["cpu"]) // per_context)

    def chunks(self, tokens: Int[np.ndarray, "context pos"]) -> Iterator[slice]:
        n_contexts, n_positions = tokens.shape
        size = self.contexts_per_chunk(n_positions)
        return (slice(start, start + size) for start in range(0, n_contexts, size))

    def answers(
        self, logits: Float[Tensor, "context answer symbol"], evidence: Evidence
    ) -> Answers:
        value, mass = (part.double().cpu().numpy() for part in self.readout.read(logits))
        return Answers(value, mass, self.readout.form.clipped(evidence.values).sum((1, 2)))

    @torch.inference_mode()
    def __call__(self, evidence: Evidence, queries: Queries) -> Answers:
        prompts = self.prompts(evidence, queries)
        placed = self.model.place(prompts.tree)
        return Answers.join(
            self.answers(self.model(self.tensor(prompts.tokens[at]), *placed), evidence[at])
            for at in self.chunks(prompts.tokens)
        )
