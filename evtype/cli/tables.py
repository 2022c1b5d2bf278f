"""The commands that read a user's table."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evtype.cli import options as opt
from evtype.cli.console import call
from evtype.errors import EvtypeError

TableFile = Annotated[Path, Argument(help="A CSV, TSV, Parquet, Excel or Stata file.")]
Treatment = Annotated[str, Option(help="The column of the treatment.")]
Outcome = Annotated[str, Option(help="The column of the outcome.")]
Sheet = Annotated[str | None, Option(help="The sheet to read, if several have the columns.")]
Decimal = Annotated[
    str | None, Option(help="The decimal mark, . or , if a number such as 1,250 is ambiguous.")
]
Marked = Annotated[
    str | None, Option(help="The label that marks --experimental rows, if not 1, true or yes.")
]
Seed = Annotated[int, Option(help="The seed of every random choice.")]


@contextmanager
def _without_scikit_learn() -> Iterator[None]:
    """LightGBM imports it if it can, which takes a quarter of a second, for classes that we never
    use. The Python call does not do this, since its caller may want those classes."""
    is_hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules["sklearn"]


def effect(
    table: TableFile,
    treatment: Treatment,
    outcome: Outcome,
    covariates: Annotated[
        str | None,
        Option(
            help="Required. The columns to adjust for, all measured before the treatment: a,b,c or "
            "none or all. all,-a leaves a out."
        ),
    ] = None,
    method: Annotated[
        str,
        Option(
            help="auto suits most tables. cauchy-ab resists outliers, and partial-graph uses "
            "--knowledge. For comparison: gaussian-ab, point-ab, cauchy-s, huber-s, direct, "
            "tarnet, cfr-mmd and discocate."
        ),
    ] = "auto",
    out: Annotated[Path | None, Option(help="A CSV file for each row's effect.")] = None,
    report: Annotated[Path | None, Option(help="An HTML page to write, with plots.")] = None,
    plot: Annotated[Path | None, Option(help="A picture to write: .png, .svg or .pdf.")] = None,
    control: Annotated[str | None, Option(help="The label of the control arm.")] = None,
    treated: Annotated[str | None, Option(help="The label of the treated arm.")] = None,
    target: Annotated[
        str,
        Option(
            help="Whose effects to average: all, treated, or overlap, which favours the rows that "
            "could have been in either arm."
        ),
    ] = "all",
    by: Annotated[
        str | None,
        Option(
            help="Subgroups that each get an average effect: a column, a threshold such as "
            "'age>60', or several of these, as in 'sex,age>60'."
        ),
    ] = None,
    cluster: Annotated[
        str | None, Option(help="A column that labels groups of dependent rows, such as schools.")
    ] = None,
    weights: Annotated[str | None, Option(help="A column of sampling weights.")] = None,
    experimental: Annotated[
        str | None,
        Option(
            help="A column with 1, true or yes in the rows of a randomised trial, which "
            "is then combined with the other, observational rows."
        ),
    ] = None,
    marked: Marked = None,
    categorical: Annotated[
        str | None,
        Option(help="Columns whose numbers are labels, not quantities, such as zip,site."),
    ] = None,
    missing: Annotated[
        str | None,
        Option(
            help="Numbers that stand for a missing value, such as -999 or age=99. Give none if "
            "such numbers are real."
        ),
    ] = None,
    coupling: Annotated[
        str | None,
        Option(
            help="Adds each row's chance of benefit to --out, if its two outcomes have "
            "shared_noise, independent_noise, or nothing in common (independent_tokens)."
        ),
    ] = None,
    knowledge: Annotated[
        Path | None, Option(help="For partial-graph: a file of statements such as age -> income.")
    ] = None,
    run: Annotated[
        str | None, Option(help="For partial-graph: the folder of a network that you trained.")
    ] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    seed: Seed = 0,
) -> None:
    """Estimate a treatment's effect in your own table: on average, and for each row."""
    if covariates is None:
        raise EvtypeError(
            "--covariates is required, because adjusting for a column measured after the treatment "
            "ruins the answer. List those measured before it (a,b,c), or give all or none."
        )
    with _without_scikit_learn():
        print(call("effect", locals()))


def ask(
    run: opt.RunArgument,
    table: TableFile,
    treatment: Treatment,
    outcome: Outcome,
    experimental: Annotated[
        str, Option(help="The column that holds 1, true or yes where the treatment was set.")
    ],
    covariates: Annotated[
        str, Option(help="The other columns to show to the model: a,b or all or none.")
    ] = "all",
    marked: Marked = None,
    out: Annotated[Path | None, Option(help="A CSV file for the curves.")] = None,
    plot: Annotated[Path | None, Option(help="A picture to write: .png, .svg or .pdf.")] = None,
    n_contexts: Annotated[
        int, Option(help="How many contexts to draw from the rows, and average over.")
    ] = 1024,
    sheet: Sheet = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    device: opt.Device = "auto",
) -> None:
    """Show a trained model your table, and see which kind of row its answers follow."""
    print(call("ask", locals()))
