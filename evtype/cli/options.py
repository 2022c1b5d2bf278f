"""Options that several commands share."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evtype.errors import EvtypeError

RunArgument = Annotated[
    str, Argument(help="A run's folder, a snapshot, or a shipped run, such as obs_probe.")
]
OutFile = Annotated[Path | None, Option("--out", help="The CSV file to write.")]
Plot = Annotated[Path | None, Option("--plot", help="A picture to write: .png, .svg or .pdf.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Worlds = Annotated[
    str | None,
    Option(
        help="The kind of causal system: trap (correlation and effect have opposite signs), "
        "agreeing, unconfounded, no_effect or opposed. Or a TOML file that describes them.",
        show_default="the run's test worlds",
    ),
]
NWorlds = Annotated[int, Option(help="How many worlds (random causal systems) to draw.")]
NRep = Annotated[int, Option(help="How many independent prompts to average for each world.")]
Domain = Annotated[
    str, Option(help="The split to draw worlds from: test, validation or novel (a third one).")
]
WorldSeed = Annotated[int, Option(help="The seed of the worlds.")]
Among = Annotated[
    str,
    Option(
        help="Which worlds to patch, by the sign of the model's answers: reversed (wrong), "
        "hit (right), flat (near zero) or all."
    ),
]
Decoding = Annotated[
    str,
    Option(help="Read an answer as the predicted mean (expectation) or the likeliest (greedy)."),
]
Redraw = Annotated[
    bool, Option("--redraw", help="Draw fresh records for each queried value of the cause.")
]
LeastSquares = Annotated[
    bool,
    Option(
        "--least-squares",
        help="Add three baselines: least squares on the experiments, on the passive records, "
        "and on both.",
    ),
]
Passive = Annotated[
    int | None,
    Option(help="How many passive records (observations) a prompt has.", show_default="the run's"),
]
Probes = Annotated[
    int | None,
    Option(
        help="How many probes (experiments on the cause) a prompt has.", show_default="the run's"
    ),
]
Snapshots = Annotated[
    bool, Option("--snapshots", help="Measure at step 0, at each saved snapshot and at the end.")
]
Wording = Annotated[
    str | None,
    Option(
        help="How records are written for a Hugging Face model: table, prose or aligned.",
        show_default="table",
    ),
]
Conditions = Annotated[
    list[str] | None,
    Option(
        "--condition",
        help="An edit of the records, such as erase_obs (remove the passive ones), swap_tags or "
        "as_trained (none). Repeatable. docs/worlds.md lists them.",
    ),
]

Seed = Annotated[int | None, Option(help="The training seed.", show_default="0")]
Steps = Annotated[int | None, Option(help="Training steps.", show_default="the preset's")]
Preset = Annotated[
    str | None,
    Option(
        help="A named set of settings: default, paper_small, cured, mid, paper, large, numeric, "
        "partial_graph, partial_graph_stacked or partial_graph_paper."
    ),
]
Config = Annotated[
    Path | None, Option(help="A TOML file of settings, or the run.json of a run to copy them from.")
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Any setting, as in model.width=96. Repeatable. docs/training.md lists them.",
    ),
]
SaveEvery = Annotated[
    float | None, Option(help="Seconds between checkpoints.", show_default="30 for small models")
]


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def parse_value(text: str) -> Any:
    """A TOML value; bare words, and lists without their brackets, will do too."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError, RecursionError:
        words = text.strip().removeprefix("[").removesuffix("]")
        if "," in words and "[" not in words:
            return [parse_value(word) for word in words.split(",")]
        return {"true": True, "false": False}.get(words.strip().lower(), words.strip())


def assignments(pairs: Sequence[str] | None) -> dict[str, Any]:
    parsed = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals or not name.strip():
            raise EvtypeError(f"{pair!r} is not NAME=VALUE; write it as in model.width=96.")
        if name.strip() in parsed:
            raise EvtypeError(f"{name.strip()} is given twice; give it once.")
        parsed[name.strip()] = parse_value(text)
    return parsed


def listed(values: Sequence[str] | None) -> list[str] | None:
    """A repeatable option, each use of which may also hold several values with commas."""
    return [part.strip() for value in values for part in value.split(",")] if values else None


def whole_numbers(option: str, values: Sequence[str] | None) -> list[int] | None:
    try:
        return [int(value) for value in listed(values) or ()] or None
    except ValueError:
        raise EvtypeError(f"{option} takes whole numbers, as in {option} 0,1.") from None
