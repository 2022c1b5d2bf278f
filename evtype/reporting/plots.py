"""One call that draws any result. Importing this module does not import matplotlib."""

import os
from numbers import Real
from pathlib import Path

import pandas as pd
lazy from matplotlib.figure import Figure

from evtype.drawing.saving import PICTURE, save_picture
from evtype.errors import EvtypeError, explained
from evtype.files import check_outputs, is_file
from evtype.reporting.asked import Asked
from evtype.settings import as_list
lazy from evtype.drawing import charts, style
lazy from evtype.reporting.asked_figure import curves_figure
lazy from evtype.reporting.kinds import figure_of

# Where a result object keeps its main table.
TABLE_NAMES = ("rows", "edges", "scores", "table", "metrics")
TEXT_COLUMNS = ("arm", "rows", "token", "reader_token", "source_token")
MOST_INCHES = 50


@explained()
def plot(
    table: object,
    out: str | Path | None = None,
    *,
    title: str | None = None,
    size: tuple[float, float] | None = None,
) -> Figure:
    """Draw a result table, choosing the picture by its columns.

    Args:
        table: A DataFrame that evtype returned or its summary, the path of a CSV file that evtype
            wrote, or a result that holds a table, such as a run or what `ask` returns.
        out: A file to save the picture in, which ends in .png, .pdf or .svg. It may replace only
            an earlier picture by evtype.
        title: A heading to put above the picture.
        size: The width and height in inches, such as `(13.3, 7.5)` for a slide. The text is scaled
            with the picture.

    Returns:
        The matplotlib figure, which can be changed and saved again.

    Example:
        scores = evtype.erase("obs_probe", n_worlds=20)
        figure = evtype.plot(scores, "erasure.png")
    """
    (path,) = check_outputs([table], (out, PICTURE))
    if size is not None and not _is_size(size):
        raise EvtypeError(
            f"size = {size!r:.40} is not allowed; give a width and a height from 1 to "
            f"{MOST_INCHES} inches, such as (13.3, 7.5)."
        )
    if isinstance(table, Asked):
        figure = curves_figure(table.curves, table.treatment, table.outcome)
    elif (held := _table_in(table)) is not None:
        figure = figure_of(held)
    elif isinstance(table, str | os.PathLike):
        figure = figure_of(read_result(Path(table)), str(table))
    else:
        raise EvtypeError(
            f"A {type(table).__name__} cannot be drawn. Give one result table, as a DataFrame or "
            'the path of a CSV file; of several, choose one, as in tables["heads"].'
        )
    if title:
        style.styled(charts.add_title)(figure, str(title))
    if size is not None:
        charts.resize(figure, size)
    if path:
        save_picture(figure, path)
    return figure


def _is_size(size: object) -> bool:
    sides = as_list(size)
    return len(sides) == 2 and all(
        isinstance(n, Real) and 1 <= float(n) <= MOST_INCHES for n in sides
    )


def _table_in(result: object) -> pd.DataFrame | None:
    if isinstance(result, pd.DataFrame):
        # `set_index` and `groupby` move labels out of the columns.
        moved = [name for name in result.index.names if name is not None and name not in result]
        return result.reset_index(moved) if moved else result
    for name in TABLE_NAMES:
        held = getattr(result, name, None)
        if isinstance(held := held() if callable(held) else held, pd.DataFrame):
            return held
    return None


def read_result(path: Path) -> pd.DataFrame:
    """A CSV file of ours, in which tokens such as `NA` and `007` stay as they were written."""
    if not is_file(path):
        cause = f"{path} is a folder" if path.is_dir() else f"There is no file {path}"
        raise EvtypeError(f"{cause}; give a CSV file that evtype wrote.")
    try:
        types = dict.fromkeys(TEXT_COLUMNS, "str")
        table = pd.read_csv(
            path, dtype=types, keep_default_na=False, na_values="", low_memory=False
        )
    except ValueError as error:
        raise EvtypeError(
            f"{path} cannot be read ({str(error).strip():.200}); give a CSV file that evtype wrote."
        ) from None
    return table.dropna(how="all")
