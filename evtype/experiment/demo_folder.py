"""A demo's folder: its three runs, and the tables that are its own."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evtype.errors import EvtypeError
from evtype.experiment.gpt_run import GPTRunConfig
from evtype.experiment.run import Run
from evtype.files import PARTIAL, write_text
from evtype.results import write_table
from evtype.runs.folder import (
    DEMO_FILES,
    DEMO_MANIFEST,
    Manifest,
    check_free,
    checksum,
    write_manifest,
)
from evtype.scoring import noise_floor, read_scores, score_readers
from evtype.settings import Settings

WORLDS_COUNTED = 2000


class DemoArms(Settings):
    obs_probe: GPTRunConfig
    obs: GPTRunConfig
    probe: GPTRunConfig


def holds(out: Path, arms: DemoArms) -> bool:
    """Whether a demo of these very runs has been started in `out`."""
    try:
        return check_free(out, arms, DEMO_MANIFEST) is not None
    except EvtypeError:
        return False


def _foreign(path: Path) -> EvtypeError:
    return EvtypeError(
        f"{path} is not the file that this demo wrote. Move it away, and the same command will "
        "make the demo's own."
    )


def require_own_tables(out: Path, manifest: Manifest) -> None:
    """Another table is neither shown as this demo's nor overwritten."""
    for path in (out / name for name in DEMO_FILES if manifest.seal and (out / name).exists()):
        if not path.is_file() or checksum(path) != manifest.checksums.get(path.name):
            raise _foreign(path)


def require_scores_of(runs: Mapping[str, Run], path: Path, device: str) -> None:
    """evtype 0.1.0 kept no checksums of a demo's tables, so some of the scores are made again."""
    stored = read_scores(path).query("condition == 'as_trained'")
    for arm, run in runs.items():
        slopes = stored["slope"][stored["arm"] == arm]
        again = score_readers({arm: run.reader(device)}, run.config.battery())["slope"]
        if len(slopes) != len(again) or not np.allclose(slopes, again, atol=1e-3, equal_nan=True):
            raise _foreign(path)


def take_tables(out: Path, arms: DemoArms, tables: Sequence[pd.DataFrame], world: str) -> None:
    """In this order, a kill never leaves a table whose checksum is not in the manifest."""
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=out) as scratch:
        drafts = [Path(scratch, name) for name in DEMO_FILES]
        for table, draft in zip(tables, drafts, strict=False):
            write_table(table, draft)
        write_text(drafts[-1], world)
        for name in DEMO_FILES:
            (out / name).unlink(missing_ok=True)
        write_manifest(out / DEMO_MANIFEST, arms, checksums={p.name: checksum(p) for p in drafts})
        for draft in drafts:
            draft.replace(out / draft.name)


def about_run(run: Run) -> dict[str, Any]:
    config = run.config
    n_steps = max(8, WORLDS_COUNTED // config.training.batch)
    trap_worlds, trap_queries = config.stream().trap_shares(n_steps)
    return {
        "arm": run.arm,
        "seed": config.seed,
        "parameters": config.n_parameters,
        "steps": run.step,
        "seconds": run.metrics()["seconds"].iloc[-1],
        "passive": config.evidence.n_passive,
        "probes": config.evidence.n_probes,
        "n_rep": config.battery().n_rep,
        "floor": noise_floor(config.battery()),
        "trap_worlds": trap_worlds,
        "trap_queries": trap_queries,
    }
