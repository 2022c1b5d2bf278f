"""A chunk of prompts with its unedited runs, each computed once and only if it is needed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import CONDITIONS, Condition, Evidence, Queries, condition_name, under
from evtype.lm.gpt import GPT, Block, Geometry, KeysValues, geometry
from evtype.lm.layout import Layout, lay_out
from evtype.lm.prompts import Prompts, Tree, cell_order
from evtype.lm.reader import ModelReader
from evtype.lm.tokenizer import Format
from evtype.patching.sites import HEAD_HOOKS, Site

# In the last layer, other hooks are computed only at the rows that predict an answer.
AT_EVERY_ROW = ("resid_pre", "k", "v")


@dataclass(frozen=True)
class Trace:
    tokens: Int[Tensor, "context pos"]
    activations: dict[tuple[str, int], Float[Tensor, "context pos ..."]]
    keys_values: list[KeysValues]
    logits: Float[Tensor, "context answer symbol"]

    def at(self, site: Site) -> Float[Tensor, "context pos ..."]:
        return self.activations[site.hook, site.layer]


def record(
    model: GPT,
    tokens: Int[Tensor, "context pos"],
    tree: Tree,
    hooks: Collection[str],
    gradients: bool = False,
) -> Trace:
    activations: dict[tuple[str, int], Tensor] = {}
    keys_values: list[KeysValues] = []

    def note(hook: str, activation: Tensor) -> Tensor:
        if hook in hooks:
            activations[hook, len(keys_values)] = activation
        return activation

    def run_block(
        block: Block, x: Tensor, where: Geometry, keep: Tensor
    ) -> tuple[Tensor, KeysValues]:
        if gradients and not x.requires_grad:
            x.requires_grad_()  # The weights are frozen, so gradients must start here.
        x, own = block.forward(x, where, keep=keep, tap=note)
        keys_values.append(own)
        return x, own

    with torch.set_grad_enabled(gradients):
        logits = model(tokens, tree, partial(GPT.run, run_block=run_block))
    return Trace(tokens, activations, keys_values, logits)


def lines_up(one: Evidence, other: Evidence, form: Format) -> bool:
    """Whether each row stands for the same cell of the same record in both."""
    return np.array_equal(one.record_id, other.record_id) and np.array_equal(
        cell_order(one, form), cell_order(other, form)
    )


def donor_evidence(evidence: Evidence, donor: Condition, form: Format) -> Evidence:
    edited = under(donor, evidence)
    if not lines_up(edited, evidence, form):
        valid = [name for name in CONDITIONS if lines_up(under(name, evidence), evidence, form)]
        raise EvtypeError(
            f"The donor {condition_name(donor)!r} has another layout than the prompts it would be "
            f"patched into, so their rows do not line up. Donors that fit: {', '.join(valid)}."
        )
    return edited


@dataclass(frozen=True)
class Scene:
    reader: ModelReader
    evidence: Evidence
    queries: Queries
    hooks: Collection[str]
    _traces: dict[Condition | None, Trace] = field(default_factory=dict)
    _rows: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def prompts(self) -> Prompts:
        return self.reader.prompts(self.evidence, self.queries)

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.evidence, self.queries, self.reader.readout.form, self.prompts.tree)

    @cached_property
    def geometry(self) -> Geometry:
        return geometry(self.reader.model.config, self.prompts.tree, self.reader.model.embed.weight)

    @cached_property
    def answer_rows(self) -> Int[Tensor, " answer"]:
        return self.reader.tensor(self.prompts.tree.answer_rows.copy())

    def trace(self, donor: Condition | None = None) -> Trace:
        """The run on these prompts, or on the same contexts under the condition `donor`."""
        if donor not in self._traces:
            prompts = self.prompts
            if donor is not None:
                evidence = donor_evidence(self.evidence, donor, self.reader.readout.form)
                prompts = self.reader.prompts(evidence, self.queries)
            tokens = self.reader.tensor(prompts.tokens)
            self._traces[donor] = record(self.reader.model, tokens, prompts.tree, self.hooks)
        return self._traces[donor]

    def rows(self, rows: str) -> Bool[Tensor, "context pos"]:
        if rows not in self._rows:
            self._rows[rows] = self.reader.tensor(self.layout.select(rows).copy())
        return self._rows[rows]

    def is_trimmed(self, hook: str, layer: int) -> bool:
        return layer == self.reader.model.config.layers - 1 and hook not in AT_EVERY_ROW

    def as_computed(self, site: Site, per_row: Tensor) -> Tensor:
        """Keep, of an array over all rows, the rows that the site's activation has."""
        return per_row[:, self.answer_rows] if self.is_trimmed(site.hook, site.layer) else per_row

    def mask(self, site: Site) -> Bool[Tensor, "context pos ..."]:
        """True within the site; it broadcasts against the site's activation."""
        rows = self.as_computed(site, self.rows(site.rows))[..., None]
        if site.hook not in HEAD_HOOKS:
            return rows
        if site.head is None:
            return rows[..., None]
        heads = torch.arange(self.reader.model.config.heads, device=rows.device)
        return (rows & (heads == site.head))[..., None]


def scenes(
    reader: ModelReader, evidence: Evidence, queries: Queries, hooks: Collection[str]
) -> Iterator[Scene]:
    for at in reader.chunks(reader.prompts(evidence, queries)):
        yield Scene(reader, evidence[at], queries[at], hooks)
