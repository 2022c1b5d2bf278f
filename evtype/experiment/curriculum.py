"""Stages of training with other settings of the stream, before the run's own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from evtype.evidence import Samples, Stream
from evtype.formats.format import Format
from evtype.models import labels
from evtype.settings import Settings
from evtype.worlds.draws import generator


class Stage(Settings):
    """A share of the steps, at the start, in which some settings of the stream are different."""

    share: float = Field(gt=0, lt=1)
    worlds: dict[str, Any] = Field(default_factory=dict)
    evidence: dict[str, Any] = Field(default_factory=dict)
    mix: dict[str, Any] = Field(default_factory=dict)
    samples: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.worlds or self.evidence or self.mix or self.samples):
            raise ValueError("A stage changes nothing; give it worlds, evidence, mix or samples.")
        return self


def staged(
    shares: Sequence[float], streams: Sequence[Stream], form: Format
) -> Callable[[int], tuple[int, Samples]]:
    """For any step, the number of its stage and its samples. They depend on the step alone."""
    seed = streams[0].seed
    # Rounded down, so that the last stage never gets less than its share.
    ends = np.floor(np.cumsum(shares[:-1]) * streams[0].n_steps + 1e-6)
    label_model = cache(lambda: _label_model(shares, streams, form))

    def samples_at(step: int) -> tuple[int, Samples]:
        now = int(ends.searchsorted(step, "right"))
        samples = streams[now].at(step)
        if streams[now].samples.labels == "fitted":
            samples = label_model().relabel(samples, generator("train", seed, step, "labels"))
        return now, samples

    return samples_at


def _label_model(
    shares: Sequence[float], streams: Sequence[Stream], form: Format
) -> labels.LabelModel:
    """Fitted on further worlds of the stages that use it, each in proportion to its share."""
    seed, used = streams[0].seed, [stream.samples.labels == "fitted" for stream in streams]
    ends = np.cumsum(list(compress(shares, used)))
    packed = {"causes": 5, "every_outcome": True, "queries": 1, "draws": 8}
    own = [
        replace(stream, n_worlds=labels.FITTING.batch, samples=stream.samples.replace(**packed))
        for stream in compress(streams, used)
    ]

    def samples_at(step: int) -> Samples:
        chosen = ends.searchsorted(generator("train", seed, step, "labels", 1).random() * ends[-1])
        return own[chosen].at(2**31 + step)

    # A short run does not wait longer for its labels than it trains on them.
    return labels.LabelModel.fit(samples_at, form, seed, math.ceil(ends[-1] * streams[0].n_steps))
