"""What a command is given to score: a run, or a language model that was not trained here."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evtype.errors import EvtypeError, explained, require_one_of
from evtype.experiment.run import open_lab_run
from evtype.formats.grammars import WORDINGS
from evtype.formats.wording import Wording
from evtype.models.hub import load_public
from evtype.models.public import PublicReader
from evtype.progress import Progress, silent
from evtype.runs.folder import MANIFEST
from evtype.runs.shipped import SHIPPED, RunLike
from evtype.scoring import Battery, Reader
from evtype.training.machine import pick_device
from evtype.worlds import Source, load_worlds

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
# A public model reads a context about a thousand times more slowly than a run does.
PUBLIC_BATTERY = {"n_worlds": 50, "n_rep": 4}


def is_public(run: RunLike) -> bool:
    """A model's folder, or a name on the hub. What looks like a mistyped run is never sent out."""
    path = Path(run)
    if path.exists():
        is_ours = (path / MANIFEST).exists() or (path.parent / MANIFEST).exists()
        return (path / "config.json").is_file() and not is_ours
    if not isinstance(run, str) or not HUB_NAME.fullmatch(run):
        return False
    is_local = "/" in run and path.parent.exists()
    return not is_local and not difflib.get_close_matches(run.lower(), SHIPPED, cutoff=0.75)


@explained()
def public_reader(
    name: str | Path, wording: str = "table", device: str = "auto", progress: Progress = silent
) -> PublicReader:
    """A reader for a Hugging Face causal language model, given its name or its folder."""
    require_one_of("wording", wording, WORDINGS)
    if not is_public(name):
        raise EvtypeError(f"{name} is neither a model's folder nor a name such as gpt2.")
    return PublicReader(
        *load_public(str(name), pick_device(device)), Wording(name=wording), progress
    )


def beside(run: Mapping[str, Reader], others: Mapping[str, Reader]) -> dict[str, Reader]:
    if shared := run.keys() & others.keys():
        raise EvtypeError(f"The run and another reader are both called {min(shared)}; rename one.")
    return {**run, **others}


@explained()
def battery_for(
    run: RunLike, worlds: str | Path | Source | None = None, **settings: Any
) -> Battery:
    """The worlds and contexts that `score` gives this run or public model."""
    if not is_public(run):
        return open_lab_run(run).config.battery(worlds, **settings)
    return Battery.parse({**PUBLIC_BATTERY, "worlds": load_worlds(worlds or "trap"), **settings})
