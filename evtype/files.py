"""Files on disk: a crash or a full disk never leaves half of one, and none is lost."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from evtype.errors import EvtypeError

PARTIAL = ".partial-"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder, which becomes `path` once it is on disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            yield draft
            for written in (*draft.rglob("*"), draft):
                _sync(written)
            draft.replace(path)
        _sync(path.parent)
    except (OSError, SafetensorError) as error:
        raise EvtypeError(
            f"Could not write {path}: {getattr(error, 'strerror', None) or error}. What was saved "
            "before is intact; free some space or mend the path, then run the same command again."
        ) from None


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def clear_drafts(folder: Path) -> None:
    """Remove what a killed process left half written. The caller must hold the folder's lock."""
    for draft in folder.glob(PARTIAL + "*"):
        shutil.rmtree(draft)


def check_output(path: str | Path, signature: str) -> Path:
    """Refuse to replace anything but an earlier result of the same kind, known by `signature`."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise EvtypeError(f"{path} is not a file; give a file name for the output.")
    if blocker := next((parent for parent in path.parents if parent.is_file()), None):
        raise EvtypeError(f"{blocker} is a file, so {path} cannot be written; choose another path.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(2**20)
        if start and signature.encode() not in start:
            raise EvtypeError(
                f"{path} exists and is not an earlier result of this kind; choose another name."
            )
    return path


def check_outputs(
    inputs: Iterable[object], *outputs: tuple[str | Path | None, str]
) -> list[Path | None]:
    """`check_output` for each (path, signature) that is given. None may be an input or another."""
    taken = [Path(each) for each in inputs if isinstance(each, str | Path)]
    for path in (Path(path) for path, _ in outputs if path is not None):
        for other in taken:
            both_exist = path.exists() and other.exists()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise EvtypeError(f"Writing {path} would overwrite {other}; choose another name.")
        taken.append(path)
    return [None if path is None else check_output(path, signature) for path, signature in outputs]


def local_or_download(path: str | Path | None, url: str, sha256: str) -> Path:
    """The user's copy of a public file or, without one, a checked download that is kept."""
    if path is not None:
        if not Path(path).is_file():
            raise EvtypeError(f"There is no file {path}; give the path of a copy of {url}.")
        return Path(path)
    import pooch  # Slow to import, and seldom needed.

    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", path=pooch.os_cache("evtype")))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else "it could not be reached"
        raise EvtypeError(f"Could not download {url}: {cause}. Give the path of a copy.") from None
