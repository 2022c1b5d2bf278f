"""The runs that ship in the package, and how any run is found and checked."""

import os
from pathlib import Path

from evtype.errors import EvtypeError, require_one_of
from evtype.files import is_file
from evtype.runs.folder import MANIFEST, Manifest, edited, read_manifest, verify

SHIPPED_FOLDER = Path(__file__).parent.parent / "shipped"
ARMS = ("obs", "obs_probe", "probe")
SHIPPED = (*ARMS, *(f"paper_{arm}" for arm in ARMS), "cured", "partial_graph")
MODEL, WEIGHTS = "model", "model.safetensors"

RunLike = os.PathLike[str] | str


def pretrained(name: str) -> Path:
    """The folder of a small trained run that ships with the package.

    Args:
        name: `obs`, `probe` or `obs_probe` for the models trained on passive records, on
            experiments or on both; the same after `paper_` for the paper's record format; `cured`;
            or `partial_graph`.

    Example:
        evtype.pretrained("obs_probe") / "model"  # A Hugging Face Llama with its tokenizer.
    """
    require_one_of("shipped run", name.replace("-", "_"), SHIPPED)
    return SHIPPED_FOLDER / name.replace("-", "_")


def find_run(run: RunLike) -> Path:
    """A run's folder. A run of your own wins over a shipped one of the same name."""
    path = Path(run)
    if is_file(path / MANIFEST):
        return path
    if isinstance(run, str) and run.replace("-", "_") in SHIPPED and not (path / MODEL).exists():
        return pretrained(run)
    inside = sorted(found.parent for found in path.glob(f"runs/*/{MANIFEST}"))
    mend = f"one of its runs, such as {inside[0]}" if inside else "a folder made by `evtype train`"
    cause = (
        f"{path} is not a run: it has no {MANIFEST}" if path.exists() else f"There is no run {path}"
    )
    raise EvtypeError(f"{cause}. Give {mend}, or a shipped run: {', '.join(SHIPPED)}.")


def find_finished(run: RunLike) -> tuple[Path, Manifest]:
    path = find_run(run)
    manifest = read_manifest(path / MANIFEST)
    if manifest.step is None:
        raise EvtypeError(
            f"The run {path} has not finished. Run its `evtype train` command again to go on, "
            "or give one of its snapshots."
        )
    if f"{MODEL}/{WEIGHTS}" not in manifest.checksums:
        raise edited(path, "it has no checksum of the weights")
    verify(path, manifest)
    return path, manifest
