"""Callbacks of a training run: metrics, snapshots and checkpoints."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError
from evtype.experiment.run import finish_run
from evtype.files import atomically, clear_drafts
from evtype.results import write_table
from evtype.runs.folder import METRICS
from evtype.runs.metrics import no_metrics
from evtype.training.kinds import RunConfig
from evtype.training.loop import Callback, Tick
from evtype.training.state import State, require_finite, save_state


def watched_steps(config: RunConfig) -> set[int]:
    steps = config.training.steps
    every = config.watch.every or max(200, steps // 20)
    return {*range(every, steps, every), steps}


def metrics_callback(config: RunConfig, folder: Path) -> Callback:
    """Rows live in the state's notes, so after a restart the file has each step exactly once."""
    steps = watched_steps(config)

    def note(state: State, tick: Tick) -> None:
        rows = state.notes.setdefault("metrics", [])
        added = {
            "loss": sum(tick.losses),
            "steps": len(tick.losses),
            "tokens": tick.n_tokens,
            "seconds": tick.seconds,
            "waiting": tick.seconds_waiting,
        }
        since = {
            key: state.notes.get("since", {}).get(key, 0) + more for key, more in added.items()
        }
        state.notes["since"] = since
        if state.step in steps:
            row = {
                "step": state.step,
                "loss": since["loss"] / since["steps"],
                "seconds": since["seconds"] + (rows[-1]["seconds"] if rows else 0),
                "tokens_per_second": since["tokens"] / since["seconds"],
                "batch_share": since["waiting"] / since["seconds"],
            }
            rows.append(row | config.validate_model(state.model))
            state.notes["since"] = {}
            write_table(pd.DataFrame(rows), folder / METRICS, digits=6)

    return note


def snapshot_callback(config: RunConfig, folder: Path) -> Callback:
    def snapshot(state: State, tick: Tick) -> None:
        if state.step in config.watch.snapshots:
            require_finite(state)
            path = folder / "snapshots" / f"step-{state.step}"
            # One that is there already was made after the checkpoint that this process resumed.
            shutil.rmtree(path, ignore_errors=True)
            clear_drafts(path.parent)
            with atomically(path) as draft:
                finish_run(draft, state.model, config, state.step)
                rows = state.notes["metrics"]
                write_table(pd.DataFrame(rows) if rows else no_metrics(), draft / METRICS, digits=6)

    return snapshot


@dataclass
class Checkpointer:
    path: Path
    every_seconds: float
    last: float

    def __call__(self, state: State, tick: Tick) -> None:
        if tick.must_save or time.monotonic() - self.last >= self.every_seconds:
            save_state(state, self.path)
            self.last = time.monotonic()


def summary_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise EvtypeError("TensorBoard is not installed; run `pip install tensorboard`.") from None
    return SummaryWriter


@contextmanager
def tensorboard_callback(folder: Path, first_step: int) -> Iterator[Callback]:
    # Purging hides the rows that a killed process wrote after its last checkpoint.
    with summary_writer()(folder / "tensorboard", purge_step=first_step + 1) as writer:

        def mirror(state: State, tick: Tick) -> None:
            for row in state.notes["metrics"][-1:]:
                if row["step"] == state.step:
                    for name in row.keys() - {"step"}:
                        writer.add_scalar(name, row[name], state.step)
                    writer.flush()

        yield mirror
