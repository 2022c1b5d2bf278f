"""A learned subspace as a file of plain tensors, and as an edit."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch
from jaxtyping import Float
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from evtype.errors import EvtypeError, require_one_of
from evtype.files import Output, atomically, check_output
from evtype.models.network import Network
from evtype.patching.edits import Edit, Transplant, Within
from evtype.patching.sites import Site
from evtype.runs.folder import FORMAT, require_format

FILE, KEY = "subspace.safetensors", "evtype_subspace"


def fingerprint(network: Network) -> str:
    """Tells models apart by some rows of every weight, in whatever precision they are run."""
    weights = (each.detach()[:: max(1, len(each) // 16)] for each in network.weights if each.ndim)
    rounded = torch.cat([each.flatten() for each in weights]).bfloat16().float().cpu()
    return hashlib.sha256(rounded.numpy().tobytes()).hexdigest()[:16]


def _is_basis(basis: Tensor, rank: int) -> bool:
    # The shape comes first, since a made-up rank could ask for any amount of memory.
    if basis.ndim != 2 or not 1 <= basis.shape[1] == rank <= len(basis):
        return False
    return torch.allclose(basis.T @ basis, torch.eye(rank), atol=1e-3)


@dataclass(frozen=True)
class Subspace:
    """Some directions at one site of one model, as `evtype.subspace` learns them.

    Args:
        site: Where the directions are.
        bases: For each rank, a matrix with that many orthonormal columns.
        model: The fingerprint of the model's weights, by which `patch` refuses another model.

    Example:
        found = Subspace.load("runs/type")
        bench.release([found.edit(Transplant, rank=1), found.edit(Zero, rank=1)])
    """

    site: Site
    bases: Mapping[int, Float[Tensor, "feature rank"]] = field(repr=False)
    model: str

    def basis(self, rank: int | None = None) -> Float[Tensor, "feature rank"]:
        """The basis of this `rank`, which may be left out if only one was learned.

        Example:
            Subspace.load("runs/type").basis(rank=1)
        """
        if rank is None and len(self.bases) > 1:
            raise EvtypeError(
                f"This subspace was learned at the ranks {[*self.bases]}; choose one with --rank."
            )
        require_one_of("rank", min(self.bases) if rank is None else rank, [*self.bases])
        return self.bases[rank or min(self.bases)]

    def edit(
        self,
        edit: Callable[[Site], Edit] = Transplant,
        rank: int | None = None,
        rows: str | None = None,
    ) -> Within:
        """An edit that changes only these directions.

        Args:
            edit: Makes the edit from a site: `Transplant`, `Zero` or `partial(Steer, dose=2)`.
            rank: Which basis. It may be left out if only one was learned.
            rows: The positions to edit. By default those that the subspace was learned at.

        Example:
            bench.release([Subspace.load("runs/type").edit(Zero, rank=1, rows="obs")])
        """
        return Within(edit(replace(self.site, rows=rows or self.site.rows)), self.basis(rank))

    def save(self, path: str | Path) -> None:
        """Write the subspace to `path`, a safetensors file, which holds no code.

        Example:
            Subspace.load("runs/type").save("type.safetensors")
        """
        about = json.dumps({"format": FORMAT, "site": asdict(self.site), "model": self.model})
        with atomically(check_output(path, Output((".safetensors",), KEY))) as draft:
            save_file({str(rank): basis for rank, basis in self.bases.items()}, draft, {KEY: about})

    @staticmethod
    def load(path: str | Path) -> Subspace:
        """Open `path`: a file that `save` wrote, or the folder of `evtype subspace`.

        Example:
            Subspace.load("runs/type")
        """
        path = Path(path) / FILE if Path(path).is_dir() else Path(path)
        try:
            with safe_open(path, "pt") as file:
                about = json.loads(file.metadata()[KEY])
                require_format(about["format"], path)
                bases = {int(rank): file.get_tensor(rank) for rank in sorted(file.keys(), key=int)}
            site = Site(**about["site"])
            if bases and all(_is_basis(basis, rank) for rank, basis in bases.items()):
                return Subspace(site, bases, about["model"])
        except EvtypeError:
            raise
        except OSError, SafetensorError, ValueError, KeyError, TypeError, RuntimeError:
            pass
        raise EvtypeError(
            f"{path} is missing or is not a subspace; give the --out folder of `evtype subspace`."
        )
