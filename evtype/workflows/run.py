"""A finished run, opened for reading."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from evtype.errors import EvtypeError, require_one_of
from evtype.files import atomically
from evtype.lm.readout import Decoding
from evtype.runs.folder import MANIFEST, read_manifest, seal, verify
from evtype.scoring import Reader
from evtype.training.machine import pick_device
from evtype.workflows.config import RunConfig
from evtype.workflows.networks import network_of

SHIPPED_FOLDER = Path(__file__).parent.parent / "shipped"
ARMS = ("obs", "obs_probe", "probe")
SHIPPED = (*ARMS, "cured")
MODEL = "model"


@dataclass(frozen=True)
class Run:
    path: Path
    config: RunConfig
    step: int

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def arm(self) -> str:
        return self.config.evidence.type

    def reader(self, device: str = "auto", decoding: Decoding = "expectation") -> Reader:
        network = network_of(self.config)
        return network.reader(network.load(self.path / MODEL).to(pick_device(device)), decoding)


RunLike = Run | str | Path


def pretrained(name: str) -> Path:
    """The folder of a small run that ships with the package."""
    require_one_of("shipped run", name, SHIPPED)
    return SHIPPED_FOLDER / name


def find_run(run: RunLike) -> Path:
    """A run's folder. A run of your own wins over a shipped one of the same name."""
    path = Path(run)
    if (path / MANIFEST).is_file():
        return path
    if run in SHIPPED and not (path / MODEL).exists():
        return pretrained(str(run))
    inside = sorted(found.parent for found in path.glob(f"runs/*/{MANIFEST}"))
    mend = f"one of its runs, such as {inside[0]}" if inside else "a folder made by `evtype train`"
    cause = (
        f"{path} is not a run: it has no {MANIFEST}" if path.exists() else f"There is no run {path}"
    )
    raise EvtypeError(f"{cause}. Give {mend}, or a shipped run: {', '.join(SHIPPED)}.")


def open_run(run: RunLike) -> Run:
    """Open a finished run, a snapshot, or a shipped run by name, and check that it is whole."""
    path = find_run(run)
    manifest = read_manifest(path / MANIFEST)
    if manifest.step is None:
        raise EvtypeError(
            f"The run {path} has not finished. Run its `evtype train` command again to go on, "
            "or give one of its snapshots."
        )
    verify(path, manifest)
    return Run(path, RunConfig.parse(manifest.settings, path / MANIFEST), manifest.step)


def finish_run(folder: Path, model: nn.Module, config: RunConfig, step: int) -> None:
    # A model without the seal that follows is left from a process that died in between.
    shutil.rmtree(folder / MODEL, ignore_errors=True)
    with atomically(folder / MODEL) as draft:
        network_of(config).save(model, draft)
    seal(folder, config, step, folder / MODEL)
