"""The report of `evtype dissect`, from whichever of its tables are in a folder."""

from pathlib import Path

from evtype.drawing.saving import render_page
from evtype.errors import EvtypeError
from evtype.reporting.kinds import figure_of
from evtype.reporting.plots import read_result

BOTH_WAYS = (
    " Maps marked “from zero” patch the donor into the original run, and show whether a site is "
    "enough to change the answer. Those marked “from as_trained” patch the original into the "
    "donor's run, and show whether it is enough to bring the original answer back."
)
ANALYSES = {
    "layers": (
        "Which layers and records matter?",
        "Each cell patches one kind of record at one layer. The hooks resid_pre and resid_post are "
        "the residual stream before and after the layer, and an edit there reaches every later "
        "layer. The hook k+v is the layer's keys and values. The hook read patches those keys and "
        "values for other positions only, so it finds the layer in which the records are read."
        + BOTH_WAYS,
    ),
    "heads": (
        "Which attention heads matter?",
        "The hook z is a head's output, and mlp_out is the output of a layer's MLP. The other maps "
        "patch one head's keys (k), its values (v) or both at the passive records; read patches "
        "both, for other positions only. A few dark cells mean that a few heads do the work."
        + BOTH_WAYS,
    ),
    "cells": (
        "Which parts of a passive record matter?",
        "Keys and values are patched at only some tokens of the passive records: the tags that "
        "mark a record's kind, the variables' names or their numbers; or the name and number of "
        "the cause, of the outcome or of the other variables." + BOTH_WAYS,
    ),
    "circuit": (
        "How few heads and MLPs are enough?",
        "Heads and MLPs are ranked by their release on half of the worlds. The best are then "
        "patched together on the other half, in both directions, beside random sets of the same "
        "size. In the table, L2H1 is head 1 of layer 2, necessity is the release in reverse, and p "
        "is the share of sets that do at least as well as the best.",
    ),
    "controls": (
        "Does the patch change only the slope?",
        "The KL divergence measures how far a patch moves the distribution of the answer. At x = 0 "
        "the right answer does not depend on the slope, so a patch that changes only the slope "
        "changes little there. A hit is a world in which the model got the sign right, and a "
        "harmless patch leaves at least as many hits as no patch does.",
    ),
    "attention": (
        "Where does the answer look?",
        "Each cell is the share of a head's attention that goes from the answering tokens to some "
        "positions; bos is the first token of the prompt. In the table, swap_change is how that "
        "share changes when passive records and probes swap their tags. A head may look at tokens "
        "that do not affect the answer, which knockouts test.",
    ),
    "knockouts": (
        "Does that attention matter?",
        "A knockout stops the query from attending to the passive records, in one head or in all "
        "heads of a layer. A release near 1 means that this changes the slope as much as setting "
        "the passive numbers to 0 does.",
    ),
    "paths": (
        "Which heads feed which?",
        "A path patch gives one head, the receiver, the donor's output of one earlier head, the "
        "sender, and leaves every other route alone. There is a map for the receiver's queries "
        "(q), keys (k) and values (v). L2H1 is head 1 of layer 2.",
    ),
    "attribution": (
        "Can gradients stand in for patching?",
        "A gradient gives a quick, linear estimate of every site's release at once. Where dots lie "
        "far from the diagonal, that estimate misleads, and the site must be patched exactly.",
    ),
    "probes": (
        "Can the true sign be read from the activations?",
        "A linear classifier is fitted on other worlds to tell the sign of the true effect from "
        "the residual stream at the query's last token. In trap worlds the passive records suggest "
        "the wrong sign, and in agreeing worlds the right one. A high accuracy shows that the "
        "information is there, not that the model uses it.",
    ),
    "steering": (
        "Can one direction do what a patch does?",
        "Steering adds a direction, times a dose, to the residual stream of the passive records at "
        "one layer's input. The per-prompt direction is each prompt's own mean shift towards its "
        "donor. The calibrated direction is one for all prompts, measured on other worlds.",
    ),
    "types": (
        "Where is a record's kind used?",
        "Here the donor has the same numbers, but passive records and probes have swapped their "
        "tags. Each cell is the change in the slope from patching one site, over all worlds, "
        "signed so that positive is towards the true sign. A model that ignores the tags has no "
        "shift.",
    ),
}


def render(folder: Path) -> str:
    """A page with a picture, a table and an explanation for each analysis that `folder` holds."""
    sections = []
    for name, (title, text) in ANALYSES.items():
        if (path := folder / f"{name}.csv").is_file():
            try:
                figure = figure_of(table := read_result(path), str(path))
            except EvtypeError as error:
                raise EvtypeError(f"{error} Delete the file, and dissect makes it anew.") from None
            about = {"name": name, "title": title, "text": text}
            sections.append(about | {"table": table, "figure": figure})
    return render_page(
        __package__, "dissection.html", name=folder.resolve().name, sections=sections
    )
