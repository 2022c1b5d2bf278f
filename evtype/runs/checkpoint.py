"""Resumable state in one safetensors file: atomic, checksummed, and free of pickles."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from evtype.errors import EvtypeError
from evtype.files import atomically
from evtype.runs.folder import FORMAT, edited, require_format
from evtype.runs.shipped import MODEL, WEIGHTS

CHECKPOINT = "checkpoint.safetensors"


def _checksum(tensors: Mapping[str, Tensor], notes: str) -> str:
    digest = hashlib.sha256(notes.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_checkpoint(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    # Copied, since safetensors refuses a tensor that stands under two names.
    on_cpu = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    text = json.dumps(notes)
    metadata = {"format": str(FORMAT), "notes": text, "sha256": _checksum(on_cpu, text)}
    with atomically(path) as draft:
        save_file(on_cpu, draft, metadata)


def load_checkpoint(
    path: Path, fault: str | None = None
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    damaged = EvtypeError(
        fault
        or f"The checkpoint {path} is damaged. Restore it from a copy, or delete it to train this "
        "run again from its first step."
    )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            require_format(int(metadata["format"]), path)
            # Copied, so that no tensor is backed by a file that will be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors, metadata["notes"]) != metadata["sha256"]:
            raise damaged
    except EvtypeError:
        raise
    except OSError, SafetensorError, KeyError, TypeError, ValueError:
        raise damaged from None
    return tensors, json.loads(metadata["notes"])


def require_shapes(run: Path, model: nn.Module) -> None:
    """The run's saved weights must be those of `model`, which was built from its settings."""
    with safe_open(run / MODEL / WEIGHTS, "pt") as file:
        saved = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    if saved != {name: list(tensor.shape) for name, tensor in model.state_dict().items()}:
        raise edited(run, "its model does not fit the saved weights")
