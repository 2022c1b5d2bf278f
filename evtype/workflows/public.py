"""Language models that were not trained here, in the place of a run."""

import difflib
import re
from pathlib import Path

from evtype.errors import EvtypeError, explained, require_one_of
from evtype.lm.hub import load_public
from evtype.lm.public import PublicReader
from evtype.lm.wording import WORDINGS
from evtype.progress import Progress, silent
from evtype.runs.folder import MANIFEST
from evtype.runs.shipped import SHIPPED, RunLike
from evtype.training.machine import pick_device

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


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
    return PublicReader(*load_public(str(name), pick_device(device)), WORDINGS[wording], progress)
