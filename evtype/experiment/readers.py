"""What a command is given to score: a run, or a language model that was not trained here."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError, explained, require_one_of
from evtype.experiment.run import open_lab_run, run_name
from evtype.formats.grammars import WORDINGS
from evtype.formats.wording import Wording
from evtype.models.hub import load_public
from evtype.models.public import PublicReader
from evtype.models.readout import Decoding
from evtype.progress import Progress, silent
from evtype.runs.folder import MANIFEST
from evtype.runs.shipped import SHIPPED, RunLike
from evtype.scoring import LEAST_SQUARES, Battery, Reader
from evtype.training.machine import pick_device
from evtype.worlds import Source, load_worlds

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]{0,95}")
# A public model reads a context about a thousand times more slowly than a run does.
PUBLIC_BATTERY = {"n_worlds": 50, "n_rep": 4}


def is_public(run: RunLike) -> bool:
    """A model's folder, or a name on the hub. What looks like a mistyped run is never sent out."""
    if not isinstance(run, str | os.PathLike):
        raise EvtypeError(
            f"A {type(run).__name__} is not a run or a model's name; give a name or a folder. A "
            "model that is loaded already can be saved to one with save_pretrained."
        )
    path = Path(run)
    if path.exists():
        is_ours = (path / MANIFEST).exists() or (path.parent / MANIFEST).exists()
        return (path / "config.json").is_file() and not is_ours
    if not isinstance(run, str) or not HUB_NAME.fullmatch(run):
        return False
    if "/" in run:
        return not path.parent.exists()
    words = {*re.split("[_-]", run.lower())}
    shares_a_word = any(words & {*name.split("_")} for name in SHIPPED)
    return not shares_a_word and not difflib.get_close_matches(run.lower(), SHIPPED, cutoff=0.75)


@explained()
def public_reader(
    name: str | Path, wording: str = "table", device: str = "auto", progress: Progress = silent
) -> PublicReader:
    """Load a Hugging Face causal language model as a reader, which gets the records as text.

    Args:
        name: The model's name on the hub, or its folder.
        wording: How records are written: `table`, `prose`, or `aligned`, in which the two kinds of
            record differ in one word.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: A function that is told a task's name, the work done and the work in all.

    Example:
        readers = {"gpt2": evtype.public_reader("openai-community/gpt2", "prose")}
        evtype.score_readers(readers, evtype.Battery(n_worlds=1, n_rep=1))
    """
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
    run: RunLike,
    worlds: str | Path | Source | None = None,
    passive: int | None = None,
    probes: int | None = None,
    **settings: Any,
) -> Battery:
    """The worlds and contexts that `score` would give a model, to score other readers on.

    Args:
        run: A run's folder, a shipped run such as `obs_probe`, or a Hugging Face causal language
            model by name or folder.
        worlds: A kind of world (`trap`, `opposed`, `agreeing`, `unconfounded` or `no_effect`), a
            TOML file, a `Family` or a `Declared`. By default the run's test worlds.
        passive: The number of passive records in each context. By default the run's.
        probes: The number of experiments in each context. By default the run's.
        **settings: Fields of `Battery`: `n_worlds`, `n_rep`, `domain`, `seed`, `redraw`,
            `context_set`, `evidence` and `resolution`.

    Example:
        evtype.battery_for("obs_probe", "agreeing", probes=4, n_worlds=50)
    """
    if is_public(run):
        given = {**PUBLIC_BATTERY, "worlds": load_worlds(worlds or "trap"), **settings}
        battery = Battery.parse(given)
    else:
        battery = open_lab_run(run).config.battery(worlds, **settings)
    return battery.replace(evidence=battery.evidence.with_counts(passive, probes))


def readers_by_step(
    run: RunLike | Reader | Mapping[str, Reader],
    snapshots: bool,
    least_squares: bool,
    wording: str | None,
    device: str,
    progress: Progress,
    decoding: Decoding = "expectation",
) -> Iterator[tuple[int | None, dict[str, Reader]]]:
    """Readers by name. With `snapshots`, once for each step, loaded one at a time."""
    others = LEAST_SQUARES if least_squares else {}
    is_reader = callable(run) or isinstance(run, Mapping)
    public = not is_reader and is_public(run)  # type: ignore[arg-type]
    if wording and not public:
        raise EvtypeError("Only a Hugging Face model reads records as text; leave the wording out.")
    if snapshots and (is_reader or public):
        raise EvtypeError("Only a run that evtype trained has snapshots; leave that option out.")
    if isinstance(run, Mapping):
        yield None, beside(run, others)
    elif callable(run):
        yield None, beside({getattr(run, "__name__", "reader"): run}, others)
    elif public:
        require_one_of("decoding for a public model", decoding, ["expectation"])
        reader = public_reader(str(run), wording or "table", device, progress)
        yield None, beside({run_name(run): reader}, others)
    else:
        opened = open_lab_run(run)
        for each in opened.over_training() if snapshots else [opened]:
            own = {run_name(opened): each.reader(device, decoding)}
            yield each.step if snapshots else None, beside(own, others)


def with_steps(tables: Iterable[tuple[int | None, pd.DataFrame]]) -> pd.DataFrame:
    parts = [table if step is None else table.assign(step=step) for step, table in tables]
    return pd.concat(parts, ignore_index=True)
