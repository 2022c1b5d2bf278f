"""A GPT as a reader: evidence and queries in, expected outcomes out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from evtype.evidence import Evidence, Queries
from evtype.formats.tree import Prompts, share_prefixes
from evtype.models.gpt import GPT
from evtype.models.init import new_model
from evtype.models.network import Network, gpt_network
from evtype.models.readout import Readout
from evtype.scoring import Answers


@dataclass(frozen=True)
class ModelReader:
    model: GPT
    readout: Readout

    @cached_property
    def network(self) -> Network:
        return gpt_network(self.model)

    @property
    def device(self) -> torch.device:
        return self.model.embed.weight.device

    def untrained(self, seed: int) -> ModelReader:
        usual = self.model.config.replace(init="usual", number_line=False, look_back=())
        model = new_model(usual, self.readout.form, seed).requires_grad_(False)
        return ModelReader(model.to(self.device), self.readout)

    def prompts(self, evidence: Evidence, queries: Queries) -> Prompts:
        length = self.readout.form.length(
            evidence.n_passive, evidence.n_probes, evidence.values.shape[2]
        )
        self.model.config.require_room(length)
        return self.readout.prompts(evidence, queries)

    def tensor(self, tokens: Int[np.ndarray, "context pos"]) -> Int[Tensor, "context pos"]:
        return torch.from_numpy(tokens).to(self.device)

    def answers(
        self, logits: Float[Tensor, "context answer symbol"], evidence: Evidence
    ) -> Answers:
        value, mass = (part.double().cpu().numpy() for part in self.readout.read(logits))
        return Answers(value, mass, self.readout.form.clipped(evidence.values).sum((1, 2)))

    @torch.inference_mode()
    def __call__(self, evidence: Evidence, queries: Queries) -> Answers:
        prompts = share_prefixes(self.prompts(evidence, queries))
        placed = self.model.place(prompts.tree)
        return Answers.join(
            self.answers(self.model(self.tensor(prompts.tokens[at]), *placed), evidence[at])
            for at in self.network.chunks(*prompts.tokens.shape)
        )
