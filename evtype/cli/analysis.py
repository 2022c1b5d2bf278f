"""The commands that read a run."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evtype
from evtype.cli import options as opt
from evtype.cli.console import call, print_rates, print_table
lazy from evtype.reporting.words import about_worlds
lazy from evtype.scoring.weight import why_no_weight

POOLED = {"all": "all pooled"}
# Public models are slow, so they get fewer by default.
NWorlds = Annotated[
    int | None,
    Option(help="How many worlds of each kind to draw.", show_default="200; 50 for a public model"),
]
NRep = Annotated[
    int | None,
    Option(help="How many prompts to draw for each world.", show_default="8; 4 for a public model"),
]


def _print_floors(batteries: list[Any]) -> None:
    floors = {
        (each.evidence.n_probes, evtype.noise_floor(each))
        for each in batteries
        if each.evidence.n_probes
    }
    for n_probes, floor in sorted(floors):
        print(
            f"Noise floor: by chance, least squares on {n_probes} experiments has the wrong sign "
            f"in {floor:.1%} of worlds, flat ones included."
        )


def _scoring_command(name: str, summary: str) -> Any:
    def command(
        run: Annotated[
            list[str],
            Argument(
                help="A run's folder, a shipped run such as obs_probe, or a Hugging Face causal "
                "language model by name or folder. Several are scored into one table."
            ),
        ],
        out: opt.OutFile = None,
        plot: opt.Plot = None,
        conditions: opt.Conditions = None,
        worlds: opt.Worlds = None,
        n_worlds: NWorlds = None,
        n_rep: NRep = None,
        passive: opt.Passive = None,
        probes: opt.Probes = None,
        snapshots: opt.Snapshots = False,
        domain: opt.Domain = "test",
        seed: opt.WorldSeed = 0,
        redraw: opt.Redraw = False,
        decoding: opt.Decoding = "expectation",
        wording: opt.Wording = None,
        least_squares: opt.LeastSquares = False,
        device: opt.Device = "auto",
    ) -> None:
        table = call(name, locals(), conditions=opt.listed(conditions), name=None)
        print(f"Verdicts on {about_worlds(table)}:")
        print_rates(evtype.summarise(table))
        if table["slope_true"].any():
            battery = opt.given(n_rep=n_rep, seed=seed, redraw=redraw, probes=probes)
            _print_floors([evtype.battery_for(each, worlds, **battery) for each in run])

    command.__name__, command.__doc__ = name, summary
    return command


score = _scoring_command(
    "score",
    "Test whether a model's answers have the sign of the true causal effect.\n\n"
    "Each world, a random causal system, gets a verdict on the slope of the answers: hit for the "
    "true sign, reversed for the other, or flat if it is within ±0.05 of zero.",
)
erase = _scoring_command(
    "erase",
    "Score a model with its records erased, added to, scrambled, relabelled and reordered.\n\n"
    "By default it makes every standard edit that has records to act on. The verdicts are those "
    "of `evtype score`.",
)


def weigh(
    run: Annotated[
        str, Argument(help="A run, such as obs_probe, or a Hugging Face language model.")
    ],
    out: opt.OutFile = None,
    plot: opt.Plot = None,
    worlds: Annotated[
        list[str] | None,
        Option(
            help="Kinds of causal system, as for `evtype score`, or TOML files.",
            show_default="trap,agreeing,unconfounded",
        ),
    ] = None,
    passive: opt.Passive = None,
    probes: opt.Probes = None,
    snapshots: opt.Snapshots = False,
    n_worlds: NWorlds = None,
    n_rep: NRep = None,
    domain: opt.Domain = "test",
    seed: opt.WorldSeed = 0,
    wording: opt.Wording = None,
    least_squares: opt.LeastSquares = False,
    device: opt.Device = "auto",
) -> None:
    """Measure how many experiments one passive record counts for in a model's answers."""
    table = call("weigh", locals(), worlds=opt.listed(worlds))
    shown = table.drop(columns=["passive", "probes"]).assign(no_weight=why_no_weight(table))
    is_whole = shown["disagreement"] == "all"
    print(
        f"The weight of a passive record, in contexts of {table['passive'][0]} passive records and "
        f"{table['probes'][0]} experiments.\n"
        "At 1 it counts as much as an experiment, and at 0 it is ignored.\n"
        "The fit (R²) says how well that one weight describes the answers.\n"
    )
    print_table(shown[is_whole].drop(columns="disagreement").replace({"worlds": POOLED}))
    if not snapshots:
        print(
            "\nThe same contexts, grouped by the slopes that their two kinds of record show.\n"
            "Each row is fitted alone, so a weight above need not lie among those of its groups.\n"
        )
        print_table(shown[~is_whole].replace({"worlds": POOLED}))


def dissect(
    run: opt.RunArgument,
    out: Annotated[Path, Option(help="The folder for the tables and the report.")],
    analyses: Annotated[
        list[str] | None,
        Option(
            "--analysis",
            help="layers, heads, cells, circuit, controls, attention, knockouts, paths, "
            "attribution, probes, steering or types. Repeatable.",
            show_default="all",
        ),
    ] = None,
    among: opt.Among = "reversed",
    worlds: opt.Worlds = None,
    n_worlds: opt.NWorlds = 200,
    n_rep: opt.NRep = 4,
    domain: opt.Domain = "test",
    seed: opt.WorldSeed = 0,
    device: opt.Device = "auto",
) -> None:
    """Run every standard patching analysis, and write a table for each and a report."""
    tables = call("dissect", locals(), analyses=opt.listed(analyses))
    print(f"Wrote {', '.join(f'{name}.csv' for name in tables)} in {out}")
    print(f"Open {out / 'report.html'}")


def cladder(
    run: opt.RunArgument,
    out: opt.OutFile = None,
    plot: opt.Plot = None,
    file: Annotated[
        Path | None, Option(help="CLadder's test-model-meta.json.", show_default="download it once")
    ] = None,
    suite: Annotated[
        str, Option(help="Which causal graphs: confounding (one kind) or families (nine kinds).")
    ] = "confounding",
    grid: Annotated[
        str, Option(help="Write binary values as 0 and 1 (zero_one) or as ±1 (plus_minus).")
    ] = "zero_one",
    n_rep: opt.NRep = 8,
    seed: Annotated[int, Option(help="The seed of the records.")] = 0,
    device: opt.Device = "auto",
) -> None:
    """Test whether a run follows the true effects in the CLadder benchmark's binary models."""
    for arm, scores in call("cladder", locals()).groupby("arm", sort=False):
        print(f"\n{arm}")
        print_table(evtype.audit(scores).drop(columns=["p", "arm"]))


def report(
    folder: Annotated[
        str,
        Argument(
            help="A run, finished or not, or the folder of demo, dissect, circuit or subspace."
        ),
    ],
    out: Annotated[
        Path | None, Option(help="The HTML file to write.", show_default="FOLDER/report.html")
    ] = None,
) -> None:
    """Write an HTML report from the tables that are saved in a folder."""
    print(f"Open {evtype.report(folder, out)}")
