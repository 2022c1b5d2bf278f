"""Time a few real steps, to say how long a run would take. Nothing is written."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from evtype.errors import explained
from evtype.experiment.configure import configure, refuse_idle, with_flags
from evtype.experiment.teacher import require_fit_teacher
from evtype.experiment.trainer import bytes_needed, new_trainer
from evtype.training.kinds import RunConfig
from evtype.training.loop import fit
from evtype.training.machine import Team, pick_device

# Parameters × tokens in a step that is still quick to time whole.
QUICK_STEP = {"cpu": 1e10, "cuda": 1e13}
WARM_STEPS, TIMED_STEPS = 2, 5


@dataclass(frozen=True)
class Forecast:
    config: RunConfig
    device: str
    n_parameters: int
    n_bytes: float
    seconds_per_step: float
    # Whether the time was scaled up from fewer layers and contexts.
    scaled: bool
    # Steps are timed uncompiled, so a run that will be compiled is somewhat faster.
    will_compile: bool

    @property
    def seconds(self) -> float:
        return self.seconds_per_step * self.config.training.steps


@explained()
def dry_run(
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    **flags: Any,
) -> Forecast:
    """Time a few real steps of the run that `train` would make, and write nothing.

    Args:
        preset: A named set of settings: `default`, `quick`, `cured`, `paper_small`, `mid`, `paper`,
            `large`, `numeric`, `partial_graph`, `partial_graph_stacked` or `partial_graph_paper`.
        config: A TOML file of settings, or a run's `run.json`. It overrides the preset.
        settings: Single settings by their dotted names, as in `{"model.width": 96}`. They override
            `config`. docs/training.md lists them all.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        **flags: `evidence`, `alpha`, `steps` and `seed`, as for `train`.

    Returns:
        A forecast with `n_parameters`, the least memory needed (`n_bytes`), `seconds_per_step`, the
        whole run's `seconds`, and its `config` and `device`. `scaled` says whether the time was
        scaled up from a smaller model, and `will_compile` whether the run will be compiled.

    Example:
        evtype.dry_run(settings={"model.width": 96}).seconds
    """
    resolved, where = configure(preset, config, with_flags(settings, **flags)), pick_device(device)
    refuse_idle([resolved], preset, config)
    require_fit_teacher(resolved)
    model, batch = resolved.model, resolved.training.batch
    scaled = resolved.n_parameters * resolved.tokens_per_step() > QUICK_STEP[where.type]
    if scaled:
        # The last layer costs little, so two layers time one. The optimiser's cost does not grow
        # with the batch, so two batch sizes tell it apart.
        layers, few = min(model.layers, 2), min(batch, 2)
        one, more = (_time_step(resolved, where, layers, n) for n in (few, 3 * few))
        whole_batch = one + max(more - one, 0) * (batch - few) / (2 * few)
        seconds = whole_batch * _full_layers(model.layers) / _full_layers(layers)
    else:
        seconds = _time_step(resolved, where, model.layers, batch)
    return Forecast(
        config=resolved,
        device=str(where),
        n_parameters=resolved.n_parameters,
        n_bytes=bytes_needed(resolved),
        seconds_per_step=seconds,
        scaled=scaled,
        will_compile=resolved.should_compile(where),
    )


def _full_layers(layers: int) -> float:
    """For most positions the last layer computes only keys and values, about a fifth of a layer."""
    return layers - 0.8


def _time_step(config: RunConfig, device: torch.device, layers: int, batch: int) -> float:
    """The median time of a step on worlds of middle size, scaled to the mean size."""
    steps = WARM_STEPS + TIMED_STEPS
    short = config.model_copy(
        update={
            "model": config.model.replace(layers=layers),
            "training": config.training.replace(batch=batch, steps=steps),
            "curriculum": (),
        }
    )
    trainer = new_trainer(short, device, compiled=False)
    first, usual = trainer.task.batch_at, config.tokens_per_step() * batch / config.training.batch
    typical = min(range(32), key=lambda step: abs(first(step).n_tokens - usual))
    times: list[float] = []
    fit(
        trainer.state,
        replace(trainer.task, batch_at=lambda _: first(typical)),
        short.training,
        Team(device),
        trainer.dtype,
        [lambda _, tick: times.append(tick.seconds / tick.n_tokens)],
        tick_at=range(steps),
    )
    return statistics.median(times[WARM_STEPS:]) * usual
