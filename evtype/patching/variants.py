"""A variant is the edits that are made together in one run. Here are its edits and its donor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evtype.errors import EvtypeError
from evtype.evidence import Condition, condition_name
from evtype.patching.edits import Apply, Edit, Path, Read, Transplant, Within, takes_two, unwrapped

DEFAULT_DONOR = "zero"
# One edit, or several to be made together. Where they overlap, they apply in order.
type Variant = Edit | Read | Sequence[Variant]


def edits_of(variant: Variant) -> tuple[Edit, ...]:
    if isinstance(variant, list | tuple):
        return tuple(edit for part in variant for edit in edits_of(part))
    if not isinstance(variant, Read) and not hasattr(variant, "patch"):
        raise EvtypeError(f"{variant!r} is not an edit; give one such as Transplant(site).")
    return variant.edits if isinstance(variant, Read) else (variant,)  # type: ignore[return-value]


def _takes_donor(edit: Any) -> bool:
    if isinstance(edit, Apply):
        return takes_two(edit.function)
    return hasattr(edit, "donor") and getattr(edit, "direction", None) is None


def with_donor(variant: Variant, donor: Condition = DEFAULT_DONOR) -> tuple[Edit, ...]:
    """The variant's edits, where each that needs a donor and names none has this one."""

    def named(edit: Any) -> Edit:
        if isinstance(edit, Within):
            return replace(edit, edit=named(edit.edit))
        return replace(edit, donor=donor) if _takes_donor(edit) and not edit.donor else edit

    return tuple(map(named, edits_of(variant)))


def donors_of(edits: Sequence[Edit]) -> list[Condition]:
    inner: list[Any] = [unwrapped(edit) for edit in edits]
    return list(dict.fromkeys(edit.donor for edit in inner if _takes_donor(edit) and edit.donor))


def copied_from(edit: Edit) -> Condition | None:
    """The donor of an edit that changes nothing wherever the two runs are equal."""
    inner = unwrapped(edit)
    return inner.donor if isinstance(inner, Transplant | Path) else None


def sole_donor(variant: Variant, named: Condition | None, usual: Condition) -> Condition:
    """The one donor that a variant takes from, and that its release is measured against."""
    taken = donors_of(with_donor(variant, named or usual))
    donors = list(dict.fromkeys([*taken, *filter(None, [named])])) or [usual]
    if len(donors) > 1:
        raise EvtypeError(
            f"A release is measured against one donor, but this variant has "
            f"{' and '.join(map(condition_name, donors))}. "
            "Name it once, in the edits or in the call; score an EditedReader to mix donors."
        )
    return donors[0]
