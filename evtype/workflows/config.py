"""All the settings of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, PositiveInt, Tag, model_validator

from evtype.effects.numeric import NumericConfig
from evtype.effects.partial.network import GraphConfig
from evtype.errors import EvtypeError
from evtype.evidence import QUERY_RANGE, EvidenceConfig, MixConfig, Stream
from evtype.evidence.tasks import TaskConfig, TaskStream
from evtype.lm.config import ModelConfig
from evtype.lm.tokenizer import Format
from evtype.scoring import Battery
from evtype.settings import Seed, Settings
from evtype.training.config import TrainingConfig
from evtype.worlds import Domain, Family, Source, load_worlds
from evtype.worlds.priors import Prior

MAX_PARAMETERS = 4 * 10**9
MAX_DRAWS_PER_STEP = 2**21
MAX_MEASUREMENTS = 100_000
TRAINING_WORLDS = Family(
    kind={"opposed": 0.2, "unconfounded": 0.8}, variables=(4, 5), intercept_sd=0.5
)


def model_kind(given: Any) -> str | None:
    kind = given.get("kind") if isinstance(given, Mapping) else getattr(given, "kind", None)
    return kind.strip().lower() if isinstance(kind, str) else None


Shape = Annotated[
    Annotated[ModelConfig, Tag("a GPT")] | Annotated[NumericConfig, Tag("a network")],
    Discriminator(lambda given: "a network" if model_kind(given) == "numeric" else "a GPT"),
]


class SampleConfig(Settings):
    queries: int = Field(default=8, ge=1, le=256)  # That share each context.
    draws: int = Field(default=32, ge=1, le=4096)  # Of each answer; the label is their histogram.


class WatchConfig(Settings):
    every: PositiveInt | None = None  # Steps between rows of metrics.csv.
    worlds: int = Field(default=50, ge=1, le=10_000)
    snapshots: tuple[PositiveInt, ...] = ()


def _check_schedule(n_parameters: int, steps: int, watch: WatchConfig) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"The model would have {n_parameters:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}; lower model.layers or model.width."
        )
    if watch.every and steps > MAX_MEASUREMENTS * watch.every:
        raise ValueError(
            f"There would be over {MAX_MEASUREMENTS:,} rows of metrics; raise watch.every."
        )
    if late := [step for step in watch.snapshots if step > steps]:
        raise ValueError(
            f"A snapshot at step {late[0]} would come after the last step, {steps}; choose an "
            "earlier one."
        )


class GraphRunConfig(Settings):
    """A run of the partial-graph model."""

    seed: Seed = 0
    prior: Prior = Prior()
    tasks: TaskConfig = TaskConfig()
    model: GraphConfig = GraphConfig()
    training: TrainingConfig = TrainingConfig(steps=15_000, batch=64, rate=0.004, decay=0.7, clip=1)
    watch: WatchConfig = WatchConfig()

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_schedule(self.model.n_parameters, self.training.steps, self.watch)
        return self

    def stream(self, domain: Domain = "train", n_tasks: int | None = None) -> TaskStream:
        """Outside training, tasks do not depend on the run's seed, so that runs can be paired."""
        seed, n_tasks = self.seed * (domain == "train"), n_tasks or self.training.batch
        return TaskStream(
            prior=self.prior, config=self.tasks, seed=seed, n_tasks=n_tasks, domain=domain
        )


class RunConfig(Settings):
    seed: Seed = 0
    worlds: Source = TRAINING_WORLDS
    test_worlds: Source = Family()
    evidence: EvidenceConfig = EvidenceConfig()
    mix: MixConfig = MixConfig()
    prompt: Format = Format()
    samples: SampleConfig = SampleConfig()
    model: Shape = ModelConfig()
    training: TrainingConfig = TrainingConfig()
    watch: WatchConfig = WatchConfig()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_numbers()
        self.require_readable(self.worlds)
        self.require_readable(self.test_worlds)
        if self.mix.binary:
            self.require_size(max(self.mix.binary_worlds.sizes))
        _check_schedule(self.model.n_parameters, self.training.steps, self.watch)
        if self.training.batch * self.samples.queries * self.samples.draws > MAX_DRAWS_PER_STEP:
            raise ValueError(
                f"training.batch × samples.queries × samples.draws is over {MAX_DRAWS_PER_STEP:,}; "
                "lower one of them."
            )
        return self

    def _check_numbers(self) -> None:
        form = self.prompt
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

    def require_readable(self, worlds: Source) -> None:
        self.require_size(max(worlds.sizes), worlds.names)

    def require_size(self, n_variables: int, n_names: int | None = None) -> None:
        """A GPT must have room for prompts of this size, and have met their names."""
        if not isinstance(self.model, ModelConfig):
            return
        n_records = self.mix.most_records(self.evidence)
        self.model.require_room(self.prompt.prompt_length(n_records, n_variables))
        known, needed = self.worlds.names or max(self.worlds.sizes), n_names or n_variables
        if needed > known:
            raise EvtypeError(
                f"These worlds use {needed} variable names, but the run trains on only {known}. "
                f"Use smaller worlds, or train with worlds.names = {needed}."
            )

    @property
    def gpt(self) -> ModelConfig:
        if not isinstance(self.model, ModelConfig):
            raise EvtypeError(
                "This is a numeric network, with no tokens or heads; give a GPT's run."
            )
        return self.model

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
        self.require_readable(source)
        own = {"worlds": source, "evidence": self.evidence, "resolution": self.prompt.resolution}
        return Battery.parse({**own, **settings})


AnyConfig = RunConfig | GraphRunConfig


def parse_config(given: Mapping[str, Any], source: object = None) -> AnyConfig:
    is_graph = model_kind(given.get("model")) == "partial_graph"
    return (GraphRunConfig if is_graph else RunConfig).parse(given, source)
