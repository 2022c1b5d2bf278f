"""The commands that look inside a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evtype
from evtype.cli import options as opt
from evtype.cli.console import call, print_table

LINES_SHOWN = 40
PAIRS, WORLDS = "Your own prompts", "The lab's worlds, without --pairs"
AMONG = (
    "Which worlds to use, by the sign of the model's answers: reversed (wrong), hit (right), "
    "flat (near zero) or all."
)
IN_WORLDS = "A release of 0 leaves the model's slope as it was, and 1 moves it to the donor's."
Model = Annotated[
    str, Argument(help="A run, or a Hugging Face causal language model by name or folder.")
]


def _option(panel: str, help: str, default: str | bool = False) -> Any:
    return Option(help=help, show_default=default, rich_help_panel=panel)


Pairs = Annotated[
    Path | None,
    _option(
        PAIRS,
        "A CSV or JSON Lines file with the columns clean and corrupt (two prompts), "
        "answer (the right continuation) and foil (a wrong one).",
    ),
]
Metric = Annotated[
    str | None,
    _option(
        PAIRS,
        "What to measure: logit_diff (answer less foil), log_prob (of the answer) or kl "
        "(from the clean prediction).",
        "logit_diff",
    ),
]
MinGap = Annotated[
    float | None,
    _option(
        PAIRS,
        "Leave out pairs whose clean and corrupt metrics differ by no more than this.",
        "5% of the median difference",
    ),
]
Donor = Annotated[
    str | None,
    _option(
        WORLDS,
        "How the records are edited for the run that activations are copied from, such as zero "
        "(every passive number set to 0), mirror or swap_tags.",
        "zero",
    ),
]
Among = Annotated[
    str | None,
    _option(WORLDS, AMONG, "reversed"),
]
Worlds = Annotated[
    str | None,
    _option(
        WORLDS, "The kind of causal system, such as trap or agreeing, or a TOML file.", "the run's"
    ),
]
NWorlds = Annotated[
    int | None, _option(WORLDS, "How many worlds to draw.", "200; 50 for a public model")
]
NRep = Annotated[int | None, _option(WORLDS, "How many prompts to average for each world.", "4")]
Domain = Annotated[
    str | None, _option(WORLDS, "The split of worlds: test, validation or novel.", "test")
]
Seed = Annotated[int | None, _option(WORLDS, "The seed of the worlds.", "0")]
Wording = Annotated[
    str | None, _option(WORLDS, "How records are written for a Hugging Face model.", "aligned")
]
Steps = Annotated[
    int | None,
    Option(
        help="How many gradients --method integrated averages.",
        show_default="2 for patch, 5 for circuit",
    ),
]
Folder = Annotated[Path | None, Option(help="The folder for the tables and the report.")]
SplitSeed = Annotated[
    int,
    Option(help="The seed that splits the prompts into a half to search on and a half to test on."),
]


def _numbers_or_each(option: str, values: list[str] | None) -> Any:
    return "each" if values == ["each"] else opt.whole_numbers(option, values)


def patch(
    run: Model,
    out: opt.OutFile = None,
    plot: opt.Plot = None,
    hooks: Annotated[
        list[str] | None,
        Option(
            "--hook",
            help="The kind of activation, such as resid_pre (a layer's input), z (a head's output) "
            "or mlp_out. k+v edits keys and values together.",
            show_default="resid_pre; for worlds also k+v and read; with --head, z",
        ),
    ] = None,
    layers: Annotated[
        list[str] | None,
        Option("--layer", help="Layers, counted from 0, as in 0,2.", show_default="each"),
    ] = None,
    rows: Annotated[
        list[str] | None,
        Option(
            help="Token positions. For pairs: an index, last, each (in turn), all (together), or a "
            "column that holds a piece of the prompt. For worlds: a name such as obs.numbers.",
            show_default="each for pairs, obs,probe,query for worlds; with --head, all",
        ),
    ] = None,
    heads: Annotated[
        list[str] | None,
        Option("--head", help="Heads, as in 0,2, or `each`.", show_default="all together"),
    ] = None,
    neurons: Annotated[list[str] | None, Option("--neuron", help="MLP neurons, or `each`.")] = None,
    into: Annotated[
        list[str] | None,
        Option(
            help="Patch only the direct path into these later parts, such as logits, L3MLP or "
            "L9H6.q (the queries of head 6 in layer 9)."
        ),
    ] = None,
    edit: Annotated[
        str,
        Option(
            help="What to do at each site: transplant (copy from the other prompt), zero, mean, "
            "resample, knockout (block attention) or steer (add a direction)."
        ),
    ] = "transplant",
    necessity: Annotated[
        bool,
        Option(
            "--necessity",
            help="Patch the other way, to ask if a site is needed: corrupt into clean, or a "
            "world's own run into its donor's.",
        ),
    ] = False,
    source: Annotated[
        str | None,
        Option(help="The positions that --edit knockout hides.", show_default="obs for worlds"),
    ] = None,
    dose: Annotated[
        float | None,
        Option(help="The multiple of the direction that --edit steer adds.", show_default="1"),
    ] = None,
    subspace: Annotated[
        Path | None,
        Option(help="Edit only the directions that `evtype subspace` saved in this folder."),
    ] = None,
    rank: Annotated[
        int | None, Option(help="Which of the subspace's numbers of dimensions to use.")
    ] = None,
    method: Annotated[
        str, Option(help="exact, or a quicker estimate: gradient or integrated (gradients).")
    ] = "exact",
    steps: Steps = None,
    pairs: Pairs = None,
    metric: Metric = None,
    min_gap: MinGap = None,
    donor: Donor = None,
    among: Among = None,
    worlds: Worlds = None,
    n_worlds: NWorlds = None,
    n_rep: NRep = None,
    domain: Domain = None,
    seed: Seed = None,
    wording: Wording = None,
    snapshots: opt.Snapshots = False,
    device: opt.Device = "auto",
) -> None:
    """Patch activations, site by site, on your own pairs of prompts or on the lab's worlds."""
    table = call(
        "patch",
        locals(),
        hooks=opt.listed(hooks),
        layers=_numbers_or_each("--layer", layers),
        rows=opt.listed(rows),
        heads=_numbers_or_each("--head", heads),
        neurons=_numbers_or_each("--neuron", neurons),
        into=opt.listed(into),
    )
    summary = evtype.summarise_release(table)
    summary["note"] = summary["fixed"].map({True: "the same with any weights"})
    first, labels = summary.iloc[0], ["step", "sender", "hook", "layer", "rows", "token", "head"]
    counts = [name for name in ("worlds", "pairs") if name in summary]
    counts = counts * (snapshots or summary[counts[0]].nunique() > 1)
    measures = ["release", "release_low", "release_high", "ratio_of_means", "note", *counts]
    unpatched = first["recipient"] == "clean"
    if len(summary) > LINES_SHOWN and not snapshots and (pairs or len(summary) > 5 * LINES_SHOWN):
        print(f"The {LINES_SHOWN // 2} of {len(summary):,} sites with the largest effect:")
        summary = summary.loc[
            (summary["release"] - unpatched).abs().nlargest(LINES_SHOWN // 2).index
        ]
    print_table(summary.filter([*labels, "neuron", *measures]))
    if pairs:
        ends = table.drop_duplicates("pair")
        print(
            f"The {first['recipient']} prompt was edited. A release of 0 is the corrupt prompt's "
            f"{first['metric']} (mean {ends['metric_corrupt'].mean():.3g}), and 1 the clean "
            f"prompt's ({ends['metric_clean'].mean():.3g}).\n{len(ends)} pairs; "
            f"{first['pairs_set_aside']} set aside, as their prompts give nearly the same metric.",
        )
    elif snapshots:
        print(
            f"{IN_WORLDS} Of {table['world'].nunique()} worlds, each step counts those whose slope "
            "the donor changes enough."
        )
    else:
        print(
            f"{IN_WORLDS}\n{first['worlds']} worlds; {first['worlds_set_aside']} set aside, as the "
            "donor barely changes their slope."
        )
    for note in table.attrs.get("notes", ()):
        print(note)


def circuit(
    run: Model,
    out: Folder = None,
    plot: Annotated[
        Path | None,
        Option(help="A picture of the faithfulness curve. The report in --out has the graph."),
    ] = None,
    rows: Annotated[
        list[str] | None,
        Option(help="Split each edge by these sets of token positions, such as obs,query."),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            help="How to score edges: exact, gradient or integrated (gradients).",
            show_default="exact where affordable",
        ),
    ] = None,
    steps: Steps = None,
    edges: Annotated[
        Path | None,
        Option(help="Skip the scoring, and test the edges in this CSV file in its order."),
    ] = None,
    sizes: Annotated[
        list[str] | None,
        Option(
            "--size", help="The sizes of circuit to test, in edges.", show_default="about 16 sizes"
        ),
    ] = None,
    n_random: Annotated[int, Option(help="Random circuits to test at each size.")] = 3,
    split_seed: SplitSeed = 0,
    pairs: Pairs = None,
    metric: Metric = None,
    min_gap: MinGap = None,
    donor: Donor = None,
    among: Among = None,
    worlds: Worlds = None,
    n_worlds: NWorlds = None,
    n_rep: NRep = None,
    domain: Domain = None,
    seed: Seed = None,
    wording: Wording = None,
    device: opt.Device = "auto",
) -> None:
    """Score every edge between heads and MLPs, and test the best on held-out prompts."""
    found = call(
        "circuit", locals(), rows=opt.listed(rows), sizes=opt.whole_numbers("--size", sizes)
    )
    print_table(found.edges.head(15))
    print()
    print_table(found.faithfulness.filter(regex="^(n_edges|faithfulness.*|removed|random)$"))
    print(
        "Each number is the share of the behaviour that is left: with only the first n edges "
        "(faithfulness),\nwithout them (removed), or with only n random edges (random)."
    )
    _finish(found.notes, out)


def subspace(
    run: Model,
    out: Folder = None,
    plot: opt.Plot = None,
    hook: Annotated[
        str, Option(help="The kind of activation to search, such as z or mlp_out.")
    ] = "resid_pre",
    layer: Annotated[
        int | None, Option(help="The layer to search.", show_default="the middle")
    ] = None,
    rows: Annotated[str, Option(help="The token positions, as for `patch`.")] = "all",
    head: Annotated[
        int | None, Option(help="Search one head only.", show_default="all together")
    ] = None,
    ranks: Annotated[
        list[str] | None,
        Option("--rank", help="The numbers of dimensions to try.", show_default="1,2,4,8"),
    ] = None,
    hypothesis: Annotated[
        str | None,
        Option(
            help="What predicts the change that the subspace should make. For worlds a "
            "least-squares fit: ls_pooled, ls_probes or ls_passive. For pairs, a column of "
            "numbers.",
            show_default="the donor's whole effect",
        ),
    ] = None,
    steps: Annotated[
        int | None, Option(help="Steps of gradient descent.", show_default="90")
    ] = None,
    split_seed: SplitSeed = 0,
    pairs: Pairs = None,
    metric: Metric = None,
    donor: Donor = None,
    among: Annotated[str | None, _option(WORLDS, AMONG, "all")] = None,
    worlds: Worlds = None,
    n_worlds: NWorlds = None,
    n_rep: NRep = None,
    domain: Domain = None,
    seed: Seed = None,
    wording: Wording = None,
    device: opt.Device = "auto",
) -> None:
    """Learn the directions of a site that carry a change, and test them on held-out prompts."""
    found = call("subspace", locals(), ranks=opt.whole_numbers("--rank", ranks))
    print_table(found.scores.filter(regex="^(rank|search|explained.*|release)$"))
    print(
        "`explained` is 1 if patching the subspace reproduces each prompt's change, and 0 if it is "
        "no better\nthan not patching. The searches `random` and `untrained` are controls."
    )
    _finish(found.notes, out)


def _finish(notes: list[str], out: Path | None) -> None:
    print(*notes, *[f"Open {out / 'report.html'}"] if out else [], sep="\n")


def show(
    run: Annotated[
        str | None,
        Argument(help="A run, to add its answers and use its format. For attention, any model."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "--plot",
            help="The picture: .png, .svg or .pdf.",
            show_default="world.png or attention.png",
        ),
    ] = None,
    attention: Annotated[
        bool, Option("--attention", help="Draw where each head looks in the world's prompt.")
    ] = False,
    text: Annotated[str | None, Option(help="Draw where each head looks in this prompt.")] = None,
    layers: Annotated[
        list[str] | None,
        Option("--layer", help="Layers, counted from 0, as in 0,2.", show_default="each"),
    ] = None,
    heads: Annotated[
        list[str] | None, Option("--head", help="Heads, counted from 0.", show_default="each")
    ] = None,
    world: Annotated[
        int | None, Option(help="The world's number, as in score tables.", show_default="0")
    ] = None,
    condition: Annotated[
        str | None,
        Option(help="An edit of the records, such as erase_obs.", show_default="as_trained"),
    ] = None,
    worlds: opt.Worlds = None,
    domain: Annotated[
        str | None,
        Option(help="The split of worlds: test, validation or novel.", show_default="test"),
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of the worlds.", show_default="0")] = None,
) -> None:
    """Draw one world and print its prompt decoded, or draw a model's attention."""
    out = out or Path("attention.png" if attention or text is not None else "world.png")
    tour = call(
        "show",
        locals(),
        layers=_numbers_or_each("--layer", layers),
        heads=_numbers_or_each("--head", heads),
    )
    if attention or text is not None:
        return print(f"Wrote {out}")
    width = max(len(tokens) for tokens, _ in tour.prompt)
    for tokens, meaning in tour.prompt:
        print(f"{tokens:{width}}   {meaning}")
    print(f"Correlation {tour.correlation:+.2f}, effect {tour.effect:+.2f}. Wrote {out}")
