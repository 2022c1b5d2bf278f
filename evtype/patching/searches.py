"""The folder of a search or a dissection holds one model's results, and never another's."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from evtype.patching.bench import Bench
from evtype.patching.pair_bench import PairBench
from evtype.patching.stored import fingerprint
from evtype.runs.folder import LOCK, claim, digest
from evtype.settings import Settings


class Search(Settings):
    """What makes a folder that of one search."""

    model: str
    prompts: str
    options: dict[str, Any]


@contextmanager
def searching(
    out: str | Path | None, manifest: str, task: Bench | PairBench, **options: Any
) -> Iterator[Path | None]:
    """Be the only writer of `out`, which must be empty or hold this very search."""
    if out is None:
        yield None
        return
    prompts: list[Any]
    if isinstance(task, Bench):
        prompts = [task.battery.model_dump(mode="json"), [*task.worlds]]
        options["wording"] = getattr(getattr(task.reader, "wording", None), "name", None)
        options["decoding"] = getattr(getattr(task.reader, "readout", None), "decoding", None)
    else:
        prompts = [pair.texts for pair in task.pairs]
        options |= {"metric": task.metric, "min_gap": task.min_gap}
    # Two functions cannot be compared, so a search with one is like no other.
    options = {name: str(uuid.uuid4()) if callable(v) else v for name, v in options.items()}
    options = {name: v.item() if isinstance(v, np.generic) else v for name, v in options.items()}
    identity = Search(
        model=fingerprint(task.network), prompts=digest(prompts)[:16], options=options
    )
    with claim_while_useful(Path(out), identity, manifest):
        yield Path(out)


@contextmanager
def claim_while_useful(folder: Path, identity: Settings, manifest: str) -> Iterator[None]:
    """`claim`, but work that ends with no result leaves the folder free for a mended command."""
    with claim(folder, identity, manifest):
        try:
            yield
        except BaseException:
            if {path.name for path in folder.iterdir()} <= {manifest, LOCK}:
                (folder / manifest).unlink()
            raise
