"""The settings of any network that trains on the lab's stream of records."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, ValidationInfo, field_validator, model_validator

from evtype.evidence import QUERY_RANGE, EvidenceConfig, MixConfig, Samples, Stream
from evtype.formats.format import Format
from evtype.models.readout import Decoding
from evtype.scoring import Battery, Reader, score_readers, summarise
from evtype.settings import Settings
from evtype.training.kinds import Need, RunConfig
from evtype.worlds import Family, Source, load_worlds

MAX_DRAWS_PER_STEP = 2**21
TRAINING_WORLDS = Family(
    kind={"opposed": 0.2, "unconfounded": 0.8}, variables=(4, 5), intercept_sd=0.5
)
# By default, contexts with one kind of record get fewer steps, since they are learned sooner.
SHORT_RUNS = {"none": 1200, "obs": 1200, "probe": 1200}
WATCHED = ["hit", "flat", "reversed", "false_effect", "ratio_true", "delta"]


class SampleConfig(Settings):
    queries: int = Field(default=8, ge=1, le=256)  # That share each context.
    draws: int = Field(default=32, ge=1, le=4096)  # Of each answer; the label is their histogram.


class _Basis(Settings):
    """The two sections that other defaults depend on."""

    worlds: Source
    evidence: EvidenceConfig = EvidenceConfig()


def n_names(worlds: Source) -> int:
    return worlds.names or max(worlds.sizes)


class LabRunConfig(RunConfig):
    worlds: Source = TRAINING_WORLDS
    test_worlds: Source = Family()
    evidence: EvidenceConfig = EvidenceConfig()
    mix: MixConfig = MixConfig()
    prompt: Format = Format()
    samples: SampleConfig = SampleConfig()

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, form: Format, info: ValidationInfo) -> Format:
        reach = form.max_count * form.resolution
        if form.resolution > 1 or reach < QUERY_RANGE[1]:
            raise ValueError(
                f"At resolution {form.resolution:g} with {form.digits} digit(s), numbers reach "
                f"±{reach:g}. Queries need steps of at most 1 and a reach of ±{QUERY_RANGE[1]:g}; "
                "change prompt.resolution or prompt.digits."
            )
        if reach > 1000:
            raise ValueError(
                f"Numbers would reach ±{reach:g}, so that the three digits which scoring reads "
                "would nearly always be 0; use fewer prompt.digits or a finer prompt.resolution."
            )
        return form.as_data(n_names(info.data.get("worlds", TRAINING_WORLDS)))

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        for worlds in (self.worlds, self.test_worlds):
            self.require_size(max(worlds.sizes), worlds.names)
        if self.mix.binary:
            self.require_size(max(self.mix.binary_worlds.sizes))
        if self.training.batch * self.samples.queries * self.samples.draws > MAX_DRAWS_PER_STEP:
            raise ValueError(
                f"training.batch × samples.queries × samples.draws is over {MAX_DRAWS_PER_STEP:,}; "
                "lower one of them."
            )
        return self

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        basis = _Basis.parse({key: given[key] for key in _Basis.model_fields if key in given})
        traps = basis.worlds
        if isinstance(traps, Family):
            traps = traps.replace(
                kind="trap", rho=0.9, variables=max(traps.variables), intercept_sd=0
            )
        training = (
            {"steps": SHORT_RUNS[basis.evidence.type]} if basis.evidence.type in SHORT_RUNS else {}
        )
        return {"worlds": TRAINING_WORLDS, "test_worlds": traps, "training": training}

    def needs(self) -> list[Need]:
        mix, (passive, probes) = self.mix, self.mix.most_counts(self.evidence)
        needs: list[Need] = [
            ("evidence.shuffle mix.shuffled", passive and probes, "both kinds of record"),
            ("evidence.alpha mix.teacher mix.foreign", mix.binary < 1, "mix.binary below 1"),
            ("mix.shuffled", not self.evidence.shuffle, "evidence.shuffle = false"),
            ("mix.pair_queries", mix.pair, "mix.pair above 0"),
            ("mix.passive mix.probes", mix.vary_until, "mix.vary_until above 0"),
            ("mix.vary_until", mix.passive or mix.probes, "mix.passive or mix.probes"),
            ("mix.foreign mix.binary_foreign", passive, "passive records"),
            ("mix.foreign mix.binary_foreign", self.training.batch > 1, "a batch of 2 or more"),
            ("mix.scrambled", passive > 1, "two passive records or more"),
            ("mix.binary_foreign mix.binary_worlds", mix.binary, "mix.binary above 0"),
            ("prompt.order prompt.digits prompt.templates", self.model.kind == "gpt", "a GPT"),
        ]
        for name in ("worlds", "test_worlds"):
            if isinstance(family := getattr(self, name), Family):
                kinds, graphs = (
                    {kind for kind, share in family.kind.items() if share},
                    family.graphs,
                )
                needs += [
                    (f"{name}.attachments", "scale_free" in graphs, "scale_free graphs"),
                    (f"{name}.edge_probability", "erdos_renyi" in graphs, "erdos_renyi graphs"),
                    (f"{name}.rho", kinds != {"unconfounded"}, "a confounded kind of world"),
                ]
        return super().needs() + needs

    def require_size(self, n_variables: int, names: int | None = None) -> None:
        """Refuse worlds that the network cannot read."""

    def batch(self, samples: Samples) -> Any:
        raise NotImplementedError

    def reader(self, model: Any, decoding: Decoding = "expectation") -> Reader:
        raise NotImplementedError

    def length(self, n_passive: float, n_probes: float, n_variables: int) -> float:
        """The tokens, or numbers, of one training context with its queries."""
        raise NotImplementedError

    @property
    def is_mixed(self) -> bool:
        return self.evidence.n_passive > 0 and self.evidence.n_probes > 0

    @property
    def main_conditions(self) -> list[str]:
        return ["as_trained", "erase_obs"] if self.is_mixed else ["as_trained"]

    def stream(self) -> Stream:
        return Stream(
            worlds=self.worlds,
            evidence=self.evidence,
            resolution=self.prompt.resolution,
            seed=self.seed,
            n_contexts=self.training.batch,
            n_queries=self.samples.queries,
            n_draws=self.samples.draws,
            n_steps=self.training.steps,
            mix=self.mix,
        )

    def battery(self, worlds: str | Path | Source | None = None, **settings: Any) -> Battery:
        """Test worlds, or others, with this run's kind of evidence."""
        source = load_worlds(self.test_worlds if worlds is None else worlds, like=self.test_worlds)
        self.require_size(max(source.sizes), source.names)
        own = {"worlds": source, "evidence": self.evidence, "resolution": self.prompt.resolution}
        return Battery.parse({**own, **settings})

    def batches(self, teacher: Any = None) -> Callable[[int], Any]:
        stream = replace(self.stream(), teacher=teacher)
        return lambda step: self.batch(stream.at(step))

    def try_drawing(self) -> None:
        super().try_drawing()
        list(self.battery(domain="validation", n_worlds=self.watch.worlds, n_rep=1).batches())

    def test_model(self, model: Any, **battery: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        readers: dict[str, Reader] = {self.evidence.type: self.reader(model)}
        scores = score_readers(readers, self.battery(**battery), self.main_conditions)
        return scores, summarise(scores).rename(columns={"worlds": "n_worlds"})

    def validate_model(self, model: Any) -> dict[str, float]:
        _, summary = self.test_model(model, domain="validation", n_worlds=self.watch.worlds)
        erased = {"erased_hit": float(summary["hit"].iloc[1])} if self.is_mixed else {}
        return {name: float(summary[name].iloc[0]) for name in WATCHED} | erased

    def tokens_per_step(self) -> float:
        counts = self.mix.mean_counts(self.evidence)
        return self.training.batch * float(
            np.mean([self.length(*counts, n) for n in self.worlds.sizes])
        )

    def longest(self) -> float:
        return self.length(*self.mix.most_counts(self.evidence), max(self.worlds.sizes))
