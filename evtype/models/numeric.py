"""A network that reads the records as numbers, to approach the best possible answer.

It is built to be blind to the order of records and of variables, and to know which cells were
set, so it has none of the GPT's work of parsing. Where it fails too, the training stream is the
likely cause.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from pydantic import Field
from torch import Tensor, nn

from evtype.evidence import Evidence, Queries
from evtype.evidence.records import PerQuery
from evtype.settings import Settings
from evtype.training.layers import Gated
from evtype.worlds.model import PerContext

CELL_FEATURES, QUERY_FEATURES = 8, 3
# Records are summed, so that their number counts; this keeps the sums near unit size.
USUAL_RECORDS = 4


class NumericConfig(Settings):
    kind: Literal["numeric"] = "numeric"
    layers: int = Field(default=2, ge=1, le=32)
    width: int = Field(default=48, ge=2, le=2048)


class _Mixer(nn.Module):
    """Each cell hears from its variable's other records and its record's other variables."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.column, self.row = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.update = Gated(width, width, width, bias=True)

    def forward(
        self, cells: Float[Tensor, "context record variable width"]
    ) -> Float[Tensor, "context record variable width"]:
        column, row = cells.sum(1, keepdim=True) / USUAL_RECORDS, cells.mean(2, keepdim=True)
        heard = cells + self.column(column) + self.row(row)
        return cells + self.update(F.layer_norm(heard, heard.shape[-1:]))


class NumericNetwork(nn.Module):
    def __init__(self, config: NumericConfig) -> None:
        super().__init__()
        width = config.width
        self.cell, self.query = nn.Linear(CELL_FEATURES, width), nn.Linear(QUERY_FEATURES, width)
        self.blocks = nn.ModuleDict(
            {
                "mixers": nn.Sequential(*(_Mixer(width) for _ in range(config.layers))),
                "answer": nn.ModuleList(Gated(width, width, width, bias=True) for _ in range(3)),
            }
        )
        self.head = nn.Linear(width, 1)

    def forward(self, evidence: Evidence, queries: Queries) -> Float[Tensor, "context query"]:
        cells, asked, outcome = (
            torch.tensor(array).to(self.head.weight.device)
            for array in (_cell_features(evidence), _query_features(queries), queries.outcome)
        )
        variables = self.blocks["mixers"](self.cell(cells)).sum(1) / USUAL_RECORDS
        x = variables.take_along_dim(outcome[..., None], 1) + self.query(asked)
        for layer in self.blocks["answer"].children():
            x = x + layer(F.layer_norm(x, x.shape[-1:]))
        return self.head(x)[..., 0].float()

    @torch.inference_mode()
    def read(self, evidence: Evidence, queries: Queries) -> PerQuery:
        """The network as a reader."""
        return self(evidence, queries).cpu().numpy()


def _cell_features(evidence: Evidence) -> Float[np.ndarray, "context record variable feature"]:
    column = np.arange(evidence.values.shape[2])
    value, cause = evidence.values, evidence.column(evidence.cause)[..., None]
    target, queried = evidence.target[..., None], evidence.cause[:, None, None]
    flags = [evidence.is_passive[..., None], target == queried, target == column, queried == column]
    features = np.broadcast_arrays(value, cause, value * cause, np.tanh(cause), *flags)
    return np.stack(features, -1).astype(np.float32)


def _query_features(queries: Queries) -> Float[np.ndarray, "context query feature"]:
    return np.stack([queries.value, np.tanh(queries.value), queries.seen], -1).astype(np.float32)


@dataclass(frozen=True)
class NumericBatch(PerContext):
    evidence: Evidence
    queries: Queries
    labels: PerQuery
    emphasis: PerQuery | None = None

    @property
    def n_tokens(self) -> int:
        return self.evidence.values.size + self.labels.size

    def __len__(self) -> int:
        return len(self.labels)


def squared_error(model: nn.Module, batch: NumericBatch) -> Tensor:
    answers = model(batch.evidence, batch.queries)
    labels = torch.from_numpy(batch.labels).to(answers)
    if batch.emphasis is None:
        return F.mse_loss(answers, labels)
    return ((answers - labels).square() * torch.from_numpy(batch.emphasis).to(answers)).mean()
