"""One world as a picture, with its prompt decoded."""

from pathlib import Path
from typing import Any

from evtype.drawing.saving import PICTURE, save_picture
from evtype.errors import explained
from evtype.evidence import Condition, under
from evtype.experiment.configure import configure_gpt
from evtype.experiment.run import open_lab_run
from evtype.files import check_output
from evtype.formats.wording import explain
from evtype.reporting.tour import Tour, tour_of
from evtype.reporting.world_figures import world_figure
from evtype.runs.shipped import RunLike
from evtype.scoring.scorer import consult
from evtype.worlds import (
    Source,
)


@explained()
def show(
    run: RunLike | None = None,
    out: str | Path | None = None,
    *,
    world: int = 0,
    condition: Condition = "as_trained",
    worlds: str | Path | Source | None = None,
    **battery: Any,
) -> Tour:
    """Describe a test world, and draw it to `out` if given. A run adds its answers and format."""
    path = None if out is None else check_output(out, PICTURE)
    opened = None if run is None else open_lab_run(run)
    config = opened.config if opened else configure_gpt(None, None, {"worlds": worlds or {}})
    chosen = config.battery(worlds, **battery)
    (batch,) = chosen.batches([world])
    evidence = under(condition, batch.evidence)
    answers = (
        batch.curve(consult(opened.reader(), evidence, batch.queries).value)[0] if opened else None
    )

    tour = tour_of(chosen, batch, answers, explain(config.prompt, evidence, batch.queries))
    if path:
        save_picture(world_figure(tour), path)
    return tour
