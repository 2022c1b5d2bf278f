"""One world as a picture, with its prompt decoded; or a model's attention on one prompt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evtype.drawing.saving import PICTURE, save_picture
from evtype.errors import EvtypeError, explained
from evtype.evidence import Condition, under
from evtype.experiment.configure import configure_gpt
from evtype.experiment.run import open_lab_run
from evtype.files import check_output
from evtype.formats.wording import explain
from evtype.patching.attention import attention_table
from evtype.patching.lens import prompts
from evtype.patching.runs import refuse_given, text_model
from evtype.reporting.plots import plot
from evtype.reporting.tour import Tour, tour_of
from evtype.reporting.world_figures import world_figure
from evtype.runs.shipped import RunLike
from evtype.scoring.scorer import consult
from evtype.settings import as_list
from evtype.worlds import Source


@explained()
def show(
    run: RunLike | None = None,
    out: str | Path | None = None,
    *,
    attention: bool = False,
    text: str | None = None,
    layers: int | Sequence[int] | None = None,
    heads: int | Sequence[int] | None = None,
    **world: Any,
) -> Any:
    """Describe and draw a test world, or draw where a model's heads look in one prompt.

    Args:
        run: A run, which adds its answers and its format. For attention, also a public model.
        out: The picture to write: .png, .pdf or .svg.
        attention: Give the attention on the world's prompt, as a table, in place of the world.
        text: Give the attention on this prompt.
        layers: The layers whose attention is wanted. By default each.
        heads: The heads whose attention is wanted. By default each.
        **world: `world` (its number), `condition`, `worlds`, and the settings of `Battery`.

    Example:
        evtype.show("openai-community/gpt2", "attention.png", text="The cat sat on the", layers=4)
    """
    path = None if out is None else check_output(out, PICTURE)
    if not attention and text is None:
        refuse_given({"layer": layers, "head": heads}, "without --attention or --text")
        return _world(run, path, **world)
    if run is None:
        raise EvtypeError("To show attention, give a run, or a public model such as gpt2.")
    if text is None:
        text = prompts(run, **world).text(-1)
    else:
        refuse_given(world, "with --text")
    chosen = ([] if each == "each" else as_list(each) for each in (layers, heads))  # type: ignore[comparison-overlap]
    table = attention_table(text_model(run), text, *chosen)
    if path:
        plot(table, path)
    return table


def _world(
    run: RunLike | None,
    path: Path | None,
    world: int = 0,
    condition: Condition = "as_trained",
    worlds: str | Path | Source | None = None,
    **battery: Any,
) -> Tour:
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
