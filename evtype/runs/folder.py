"""A run's folder: who may write to it, and whether it is whole."""

import hashlib
import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import Field

from evtype.errors import EvtypeError
from evtype.files import PARTIAL, clear_drafts, write_text
from evtype.settings import Settings, flatten

FORMAT = 1
MANIFEST = "run.json"
METRICS = "metrics.csv"
LOCK = ".lock"
DEMO_MANIFEST, DISSECTION_MANIFEST = "demo.json", "dissection.json"
DEMO_FILES = ("scores.csv", "patching.csv", "arms.csv", "weights.csv", "mirror.csv", "world.json")


class Manifest(Settings):
    format: int
    versions: dict[str, str]
    settings: dict[str, Any]
    # Both are set by the write that finishes the run.
    step: int | None = None
    checksums: dict[str, str] = Field(default_factory=dict)
    teacher: str | None = None  # The fingerprint of the run that gave the labels.
    # The fingerprint when the file was written. evtype 0.1.0 wrote none.
    seal: str | None = None

    @property
    def fingerprint(self) -> str:
        return digest([self.settings, self.step, self.checksums, self.teacher])


def digest(data: object) -> str:
    """Of plain data. A program that sorts JSON, or writes 1.0 as 1, does not change it."""
    plain = json.loads(json.dumps(data), parse_float=_whole_if_it_is)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _whole_if_it_is(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def edited(folder: Path, sign: str, name: str = MANIFEST) -> EvtypeError:
    return EvtypeError(
        f"{folder / name} was edited or damaged: {sign}. Undo the edit, or restore the file from a "
        "copy. Other settings need a new folder."
    )


def require_format(found: object, path: Path) -> None:
    if found != FORMAT:
        raise EvtypeError(
            f"{path} has format version {found}, and this evtype reads version {FORMAT}; "
            "upgrade evtype, or restore the file from a copy."
        )


def read_manifest(path: Path) -> Manifest:
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        found = stored["format"]
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        raise EvtypeError(f"{path} is damaged; restore it from a copy, or train again.") from None
    require_format(found, path)
    manifest = Manifest.parse(stored, f"{path} is damaged")
    if "seal" in stored and manifest.seal != manifest.fingerprint:
        raise edited(path.parent, "it no longer matches its seal", path.name)
    return manifest


def write_manifest(path: Path, settings: Settings, **facts: Any) -> None:
    versions = {name: version(name) for name in ("evtype", "torch", "numpy")}
    manifest = Manifest(
        format=FORMAT,
        versions={**versions, "python": platform.python_version()},
        settings=settings.model_dump(mode="json"),
        **facts,
    )
    write_text(path, manifest.replace(seal=manifest.fingerprint).model_dump_json(indent=2) + "\n")


def check_free(folder: Path, settings: Settings, name: str = MANIFEST) -> Manifest | None:
    """The manifest if `folder` holds this very work, None if it is empty, else an error."""
    if (folder / name).is_file():
        manifest = read_manifest(folder / name)
        if not manifest.settings.keys() <= type(settings).model_fields.keys():
            raise EvtypeError(f"{folder} holds another kind of run; choose another --out.")
        stored = type(settings).parse(manifest.settings, folder / name)
        old, new = (flatten(each.model_dump(mode="json")) for each in (stored, settings))
        changes = [
            "the record format differs"
            if key == "prompt.templates"
            else f"{key} is {old.get(key)!s:.80} there and {new.get(key)!s:.80} here"
            for key in {**old, **new}
            if old.get(key) != new.get(key)
        ]
        if changes:
            raise EvtypeError(
                f"{folder} holds a different run ({'; '.join(changes[:3])}). "
                "Choose another --out, or repeat the settings that made it"
                + (f", as --config {folder / name} does." if name == MANIFEST else ".")
            )
        return manifest
    if folder.exists() and (not folder.is_dir() or any(map(_is_content, folder.iterdir()))):
        raise EvtypeError(f"{folder} already holds something else; choose a new or empty folder.")
    return None


def _is_content(path: Path) -> bool:
    return path.name != LOCK and not path.name.startswith(PARTIAL)


@contextmanager
def claim(
    folder: Path, settings: Settings, name: str = MANIFEST, **facts: Any
) -> Iterator[Manifest]:
    """Be the only writer of `folder`. The system frees the lock if the process dies."""
    check_free(folder, settings, name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / LOCK).acquire(timeout=0.5)
    except Timeout:
        raise EvtypeError(
            f"Another process is working in {folder}; wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise EvtypeError(f"Cannot write to {folder}: {error.strerror}; choose another.") from None
    with held:
        clear_drafts(folder)
        # Checked again, since another process may have started here before the lock was ours.
        if check_free(folder, settings, name) is None:
            write_manifest(folder / name, settings, **facts)
        yield read_manifest(folder / name)


def checksum(path: Path) -> str:
    if path.suffix in (".json", ".csv"):
        # We write LF, which git turns into CRLF where core.autocrlf is set.
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify(folder: Path, manifest: Manifest) -> None:
    for name, expected in manifest.checksums.items():
        path = folder / name
        try:
            is_whole = path.is_file() and checksum(path) == expected
        except OSError as error:
            raise EvtypeError(f"Cannot read {path}: {error.strerror}; get access to it.") from None
        if not is_whole:
            raise EvtypeError(
                f"The run {folder} is damaged: {name} is missing or has changed since it was "
                "saved. Restore it from a copy, or train again into a new folder."
            )
