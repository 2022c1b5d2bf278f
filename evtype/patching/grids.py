"""Variants for every combination of hooks, layers, rows, and heads or neurons."""

from collections.abc import Callable, Iterable
from itertools import product

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import EvidenceConfig
from evtype.patching.edits import Edit, Read, Transplant
from evtype.patching.sites import HOOKS, Site
from evtype.patching.variants import Variant

READ = "read"


def grid(
    hooks: Iterable[str],
    layers: Iterable[int],
    rows: Iterable[str] = ("all",),
    heads: Iterable[int | None] = (None,),
    edit: Callable[[Site], Edit] = Transplant,
    neurons: Iterable[int | None] = (None,),
) -> list[Variant]:
    """A variant for every combination of these, to give to `release`.

    Args:
        hooks: Kinds of activation. `k+v` edits both together, and `read` gives a `Read`.
        layers: Counted from 0.
        rows: Row sets, which choose token positions.
        heads: Heads, where None stands for all of them together.
        edit: Makes an edit from a site, as `Zero` does.
        neurons: Hidden units, for the hook `neurons`.

    Example:
        bench.release(grid(["z"], layers=range(3), heads=range(4)))
    """

    def variant(
        hook: str, layer: int, row_set: str, head: int | None, neuron: int | None
    ) -> Variant:
        if hook == READ:
            if neuron is not None:
                raise EvtypeError(
                    "The hook read has no neurons; leave the neuron out, or choose the hook "
                    "neurons."
                )
            return Read(layer, row_set, head, edit)
        for part in hook.split("+"):
            require_one_of("hook", part, [*HOOKS, READ] if part == hook else HOOKS)
        return [edit(Site(part, layer, row_set, head, neuron)) for part in hook.split("+")]

    return [variant(*cell) for cell in product(hooks, layers, rows, heads, neurons)]


def row_types(evidence: EvidenceConfig) -> list[str]:
    """Which of the row sets `obs`, `probe` and `query` are in prompts with this `evidence`.

    Example:
        grid(["resid_pre"], range(3), row_types(bench.battery.evidence))
    """
    return ["obs"] * (evidence.n_passive > 0) + ["probe"] * (evidence.n_probes > 0) + ["query"]
