"""The command line. Each command is one call into the package, which is imported only then."""

import atexit
import gc
import io
import sys

import typer

from evtype.cli import analysis, tables, training
from evtype.errors import EvtypeError

app = typer.Typer(
    help="When records and experiments in a model's context disagree, which does it follow?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    training.demo,
    training.train,
    training.sweep,
    analysis.score,
    analysis.erase,
    analysis.patch,
    analysis.dissect,
    analysis.cladder,
    analysis.show,
    analysis.report,
    tables.ask,
    tables.effect,
):
    app.command()(command)


def main() -> None:
    # Importing torch makes a million objects that all live on. By default the collector searches
    # them again and again, and once more at exit, which is a third of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # Users' names may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="evtype")
    except EvtypeError as error:
        sys.exit(f"Error: {error}")
