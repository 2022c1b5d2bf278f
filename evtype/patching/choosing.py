"""From the options of `patch` to the variants that it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from evtype.errors import EvtypeError, require_one_of
from evtype.patching import edits
from evtype.patching.bench import Bench
from evtype.patching.calibration import PairMeans, mean_activations
from evtype.patching.grids import grid, row_types
from evtype.patching.options import MAX_SITES, is_whole
from evtype.patching.pair_bench import PairBench
from evtype.patching.runs import refuse_given
from evtype.patching.sites import Site, feeds, node_site
from evtype.patching.stored import Subspace, fingerprint
from evtype.patching.variants import Variant, edits_of
from evtype.settings import choices

EditName = Literal["transplant", "zero", "mean", "resample", "knockout", "steer"]
ABLATIONS = ("zero", "mean", "resample", "knockout")
EACH = "each"


@dataclass(frozen=True)
class Choice:
    """An empty list leaves the choice to the defaults."""

    hooks: list[str]
    layers: list[Any]
    rows: list[Any]
    heads: list[Any]
    neurons: list[Any]
    into: list[str]
    edit: EditName | Callable[..., Any]
    source: str | None
    dose: float | None
    subspace: Subspace | None
    rank: int | None

    def __post_init__(self) -> None:
        if not callable(self.edit):
            require_one_of("edit", self.edit, choices(EditName))
        if not isinstance(self.subspace, Subspace | None):
            raise EvtypeError("Give a subspace as the folder or the result of `evtype subspace`.")
        numbers = {"layer": self.layers, "head": self.heads, "neuron": self.neurons}
        for option, given in numbers.items():
            if given != [EACH] and not all(each is None or is_whole(each) for each in given):
                raise EvtypeError(
                    f"--{option} is {given!r:.40}; give one whole number, several, or `each`."
                )
        for option, value, its_edit in [
            ("dose", self.dose, "steer"),
            ("source", self.source, "knockout"),
        ]:
            if value is not None and self.edit != its_edit:
                raise EvtypeError(
                    f"--{option} does nothing without --edit {its_edit}; add that, or leave it out."
                )
        if self.into and self.edit != "transplant":
            raise EvtypeError("--into always copies the donor's activations; leave --edit out.")
        if self.subspace is None:
            refuse_given({"rank": self.rank}, "without --subspace")
        else:
            site = {"hook": self.hooks, **numbers, "into": self.into}
            refuse_given(
                {k: v or None for k, v in site.items()},
                "with --subspace, which has a site of its own",
            )

    @property
    def ablates(self) -> bool:
        """Whether the edit takes nothing from the donor."""
        return not edits.takes_two(self.edit) if callable(self.edit) else self.edit in ABLATIONS

    def variants(self, task: Bench | PairBench, recipient: str) -> list[Variant]:
        shape = task.network.shape
        if self.subspace is not None:
            if self.subspace.model != fingerprint(task.network):
                raise EvtypeError("This subspace was learned in another model; give that model.")
            site, rows = self.subspace.site, self._rows(task, self.subspace.site.rows)
            edit = self._maker(task, recipient, [replace(site, rows=each) for each in rows])
            return [self.subspace.edit(edit, self.rank, each) for each in rows]
        hooks, rows = self._usual(task)
        hooks = [*dict.fromkeys(map(str, self.hooks or hooks))]
        counts = shape.layers, shape.heads, shape.mlp_width
        layers, heads, neurons = (
            range(count) if given == [EACH] else [*dict.fromkeys(given)] or [None]
            for given, count in zip(
                (self.layers or [EACH], self.heads, self.neurons), counts, strict=True
            )
        )
        rows = self._rows(task, *rows)
        if len(hooks) * len(layers) * len(rows) * len(heads) * len(neurons) > MAX_SITES:
            raise EvtypeError(
                f"That scan has over {MAX_SITES:,} sites, which is the limit; choose fewer layers, "
                "positions, heads or neurons."
            )
        cells: Any = partial(grid, hooks, layers, rows, heads, neurons=neurons)
        sites = [each.site for each in edits_of(cells(edit=edits.Zero))]
        for site in sites:
            site.check(shape)
        if self.into:
            return self._paths(task, sites)
        return cells(edit=self._maker(task, recipient, sites))

    def _usual(self, task: Bench | PairBench) -> tuple[list[str], list[str]]:
        if self.edit == "knockout":
            return ["pattern"], ["query" if isinstance(task, Bench) else "last"]
        if self.heads or self.neurons or self.into:
            return ["neurons" if self.neurons else "z"], ["all"]
        if isinstance(task, Bench):
            return ["resid_pre", "k+v", "read"], row_types(task.battery.evidence)
        return ["resid_pre"], [EACH]

    def _rows(self, task: Bench | PairBench, *usual: str) -> list[str]:
        found: list[Any] = []
        for rows in self.rows or usual:
            if rows == EACH and isinstance(task, Bench):
                raise EvtypeError(
                    "A position means something else in each world, so --rows each needs --pairs. "
                    "Choose rows by meaning, such as obs.outcome or record_0."
                )
            found += (
                range(len(task.longest.clean))
                if rows == EACH and isinstance(task, PairBench)
                else [rows]
            )
        return list(dict.fromkeys(map(str, found)))

    def _maker(
        self, task: Bench | PairBench, recipient: str, sites: Sequence[Site]
    ) -> Callable[[Site], edits.Edit]:
        if callable(self.edit):
            return partial(edits.Apply, function=self.edit)
        if self.edit == "mean" and isinstance(task, Bench):
            hooks = {site.hook for site in sites}
            return partial(
                edits.Mean, means=mean_activations(task.reader, task.battery, hooks, recipient)
            )
        if self.edit == "mean" and isinstance(task, PairBench):
            return partial(edits.Mean, means=PairMeans(task, sites))
        if self.edit == "knockout" and self.source is None and isinstance(task, PairBench):
            raise EvtypeError("A knockout needs the positions to hide; name them with --source.")
        makers: dict[str, Callable[[Site], edits.Edit]] = {
            "transplant": edits.Transplant,
            "zero": edits.Zero,
            "resample": edits.Resample,
            "knockout": partial(
                edits.Knockout, source="obs" if self.source is None else str(self.source)
            ),
            "steer": partial(edits.Steer, dose=1.0 if self.dose is None else self.dose),
        }
        return makers[self.edit]

    def _paths(self, task: Bench | PairBench, senders: Sequence[Site]) -> list[Variant]:
        """From each sender into all the receivers that come after it, at once."""
        shape = task.network.shape
        receivers = [*dict.fromkeys(node_site(name, shape, receives=True) for name in self.into)]
        found: list[Variant] = []
        for sender in senders:
            later = [each for each in receivers if feeds(sender, each, shape.is_parallel)]
            # A sender that was asked for by its layer is not left out, but refused.
            if ends := later or receivers * bool(self.layers or sender is senders[0]):
                found.append([edits.Path(replace(end, rows=sender.rows), [sender]) for end in ends])
        return found
