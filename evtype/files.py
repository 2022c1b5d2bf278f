"""Files on disk: a crash or a full disk never leaves half of one, and none is lost."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

from safetensors import SafetensorError
lazy import pooch
lazy from bs4 import UnicodeDammit

from evtype.errors import EvtypeError, explained

PARTIAL = ".partial-"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder, which becomes `path` once it is on disk."""
    target = Path(os.path.realpath(path))  # A link stays, and what it points to is replaced.
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=target.parent) as scratch:
            draft = Path(scratch) / path.name
            yield draft
            for written in (*draft.rglob("*"), draft):
                _sync(written)
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
        _sync(target.parent)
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


def is_file(path: str | Path) -> bool:
    """For a user's input. `Path.is_file` would call a file that may not be looked at missing."""
    try:
        return S_ISREG(Path(path).stat().st_mode)
    except FileNotFoundError, NotADirectoryError, ValueError:
        return False


def read_text(path: Path) -> str:
    data = path.read_bytes()
    data = data if data.strip(b"\xef\xbb\xbf\xff\xfe\0") else b"\n"  # It warns of an empty text.
    # It obeys a byte-order mark, and otherwise takes the first of these that fits every byte.
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup
    return re.sub("\r\n?", "\n", str(text).replace("\0", ""))


def write_text(path: Path, text: str) -> None:
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def clear_drafts(folder: Path) -> None:
    """Remove what a killed process left half written. The caller must hold the folder's lock."""
    for draft in folder.glob(PARTIAL + "*"):
        shutil.rmtree(draft)


@dataclass(frozen=True)
class Output:
    """A kind of result file: how its name may end, and a text near the start of every one."""

    suffixes: tuple[str, ...]
    signature: str

    def is_earlier(self, path: Path) -> bool:
        with path.open("rb") as file:
            return self.signature.encode() in file.read(2**20)


@explained()
def check_output(path: str | Path, kind: Output) -> Path:
    """Refuse a path that cannot be written, or that holds anything but an earlier such result."""
    path, target = Path(path), Path(os.path.realpath(path))
    if target.is_symlink() or (target.exists() and not target.is_file()):
        raise EvtypeError(f"{path} is not a file; give a file name for the output.")
    if kind.suffixes and path.suffix.lower() not in kind.suffixes:
        endings = " or ".join(filter(None, kind.suffixes))
        raise EvtypeError(
            f"This result cannot be saved as {path.name}; choose a name that ends in {endings}."
        )
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise EvtypeError(f"{folder} is a file, so {path} cannot be written; choose another path.")
    effective = os.access in os.supports_effective_ids
    for needed in (each for each in (folder, target) if each.exists()):
        if not os.access(needed, os.W_OK, effective_ids=effective):
            raise EvtypeError(
                f"{needed} is read-only, so {path} cannot be written; choose another."
            )
    if target.is_file() and target.stat().st_size and not kind.is_earlier(target):
        raise EvtypeError(
            f"{path} exists, and is not an earlier result of this kind as evtype wrote it; "
            "choose another name."
        )
    return path


@explained()
def check_outputs(
    inputs: Iterable[object], *outputs: tuple[str | Path | None, Output]
) -> list[Path | None]:
    """`check_output` for each (path, kind) that is given. None may be an input or another."""
    taken = [Path(each) for each in inputs if isinstance(each, str | Path)]
    for path in (Path(path) for path, _ in outputs if path is not None):
        for other in taken:
            both_exist = path.exists() and other.exists()
            if (
                path.samefile(other)
                if both_exist
                else len({*map(os.path.realpath, (path, other))}) < 2
            ):
                raise EvtypeError(f"Writing {path} would overwrite {other}; choose another name.")
        taken.append(path)
    return [None if path is None else check_output(path, kind) for path, kind in outputs]


@explained()
def local_or_download(path: str | Path | None, url: str, sha256: str) -> Path:
    """The user's copy of a public file or, without one, a checked download that is kept."""
    if path is not None:
        if not is_file(path):
            raise EvtypeError(f"There is no file {path}; give the path of a copy of {url}.")
        return Path(path)
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", path=pooch.os_cache("evtype")))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else "it could not be reached"
        raise EvtypeError(f"Could not download {url}: {cause}. Give the path of a copy.") from None
