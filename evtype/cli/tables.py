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
Sheet = Annotated[str | None, Option(help="The sheet of a workbook, if several would do.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, if the table leaves it open.")]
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
        Option(help="Required: columns measured before treatment (a,b), none, all, or all,-a."),
    ] = None,
    method: Annotated[
        str,
        Option(
            help="auto, cauchy-ab, gaussian-ab, point-ab, cauchy-s, huber-s, direct, tarnet, "
            "cfr-mmd, discocate or partial-graph."
        ),
    ] = "auto",
    out: opt.OutFile = None,
    report: Annotated[Path | None, Option(help="An HTML page to write, with plots.")] = None,
    plot: Annotated[Path | None, Option(help="A picture to write: .png, .svg or .pdf.")] = None,
    control: Annotated[str | None, Option(help="The label of the control arm.")] = None,
    treated: Annotated[str | None, Option(help="The label of the treated arm.")] = None,
    target: Annotated[
        str,
        Option(
            help="Whose effects to average: all, treated, or overlap (rows open to either arm)."
        ),
    ] = "all",
    by: Annotated[str | None, Option(help="A column whose subgroups each get an average.")] = None,
    cluster: Annotated[
        str | None, Option(help="A column that labels groups of dependent rows, such as schools.")
    ] = None,
    weights: Annotated[str | None, Option(help="A column of sampling weights.")] = None,
    experimental: Annotated[
        str | None,
        Option(
            help="A column with 1, true or yes in randomised rows, to weigh them against the rest."
        ),
    ] = None,
    marked: Annotated[str | None, Option(help="Another label of the experimental rows.")] = None,
    categorical: Annotated[
        str | None, Option(help="Columns whose numbers are labels (zip,site).")
    ] = None,
    missing: Annotated[
        str | None, Option(help="Codes that mean a gap (-999 or age=99), or none if they are real.")
    ] = None,
    coupling: Annotated[
        str | None,
        Option(
            help="independent_noise, shared_noise or independent_tokens: adds each row's chance of "
            "benefit under that assumption."
        ),
    ] = None,
    knowledge: Annotated[
        Path | None, Option(help="For partial-graph: a file of statements such as age -> income.")
    ] = None,
    run: Annotated[str | None, Option(help="For partial-graph: a run of your own.")] = None,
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
    covariates: Annotated[str, Option(help="Other columns to show (a,b), all or none.")] = "all",
    marked: Annotated[str | None, Option(help="Another label of the experimental rows.")] = None,
    out: opt.OutFile = None,
    plot: Annotated[Path | None, Option(help="A picture to write: .png, .svg or .pdf.")] = None,
    n_contexts: Annotated[int, Option(help="Contexts to draw and average.")] = 1024,
    sheet: Sheet = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    device: opt.Device = "auto",
) -> None:
    """Put your own records before a run, and show its do-curve from each kind of evidence."""
    print(call("ask", locals()))
