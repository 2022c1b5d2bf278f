"""Work out how little of the network a set of edits makes it necessary to run again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from evtype.evidence import Condition
from evtype.patching.edits import Edit, Hold, Transplant
from evtype.patching.scene import Scene
from evtype.patching.sites import EARLY_HOOKS, STREAM_HOOKS, WRITE_HOOKS, Site


class Plan(NamedTuple):
    """Run from `layer` and `row` on. Everything before equals the unedited run `like`."""

    like: Condition | None  # A donor, or None for the prompts themselves.
    layer: int = 0
    row: int | None = None  # None if there is nothing to run: the result is that of `like`.
    after_attention: bool = False


def plan(scene: Scene, edits: Sequence[Edit]) -> Plan:
    # A hold changes nothing by itself.
    active = [edit for edit in edits if not isinstance(edit, Hold)]
    donors = {edit.donor if isinstance(edit, Transplant) else None for edit in active}
    donor = donors.pop() if len(donors) == 1 else None
    held = [edit.site for edit in edits if isinstance(edit, Hold)]
    effective = []
    for site in (edit.site for edit in active):
        changed = scene.rows(site.rows) & _open(scene, site, donor)
        if (first := _first(changed)) is not None and not _unread(scene, site, changed, held):
            effective.append((site, first))
    if not effective:
        return Plan(None)
    layer = min(site.layer for site, _ in effective)
    row = min(row for _, row in effective)
    after_attention = all(site.hook in WRITE_HOOKS for site, _ in effective if site.layer == layer)
    like, site = None, edits[0].site
    if donor is not None and len(edits) == 1 and site.hook in STREAM_HOOKS:
        # Up to the first row that keeps its own stream, the patched run is the donor's run.
        first_own = _first(~scene.rows(site.rows) & _open(scene, site, donor))
        if first_own is None:
            return Plan(donor)
        if first_own > row:
            like, row = donor, first_own
    if scene.prompts.places:  # Where tokens move, any may be read by any other.
        return Plan(None, layer, 0, after_attention)
    # All queries are run together, since the answers are read from all of them.
    return Plan(like, layer, min(row, scene.prompts.tree.n_context), after_attention)


def _open(scene: Scene, site: Site, donor: Condition | None) -> Bool[Tensor, "context pos"]:
    """Rows of the site that can reach an answer and, for a transplant, can differ in the donor."""
    tokens = scene.trace().tokens
    rows = torch.ones_like(tokens, dtype=torch.bool)
    if donor is not None and not scene.prompts.places:
        differs = tokens != scene.trace(donor).tokens
        from_own_token = site.layer == 0 and site.hook in EARLY_HOOKS
        rows = differs if from_own_token else differs.cumsum(1) > 0
    return rows & scene.rows("last") if scene.is_trimmed(site.hook, site.layer) else rows


def _unread(
    scene: Scene, site: Site, changed: Bool[Tensor, "context pos"], held: list[Site]
) -> bool:
    """Whether every row that could read these keys or values has its attention output held."""
    output = replace(site, hook="z")
    if site.hook not in ("k", "v") or output not in held or scene.prompts.places:
        return False
    return not ((changed.cumsum(1) > 0) & ~scene.rows(output.rows)).any()


def _first(rows: Bool[Tensor, "context pos"]) -> int | None:
    found = rows.any(0).nonzero()
    return int(found[0]) if len(found) else None
