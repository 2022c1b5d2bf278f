"""Figures as files, and as parts of a page that needs no other file."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure

from evtype.files import Output, atomically

# Written into every picture and page, so that only our own are ever replaced.
SIGNATURE = "made by evtype"
METADATA: dict[str, dict[str, str | None]] = {
    ".png": {"Software": SIGNATURE},
    ".svg": {"Creator": SIGNATURE, "Date": None},
    ".pdf": {"Creator": SIGNATURE, "CreationDate": None},
}
PICTURE, PAGE_FILE = Output(tuple(METADATA), SIGNATURE), Output((".html", ".htm", ""), SIGNATURE)


def save_picture(figure: Figure, path: str | Path) -> None:
    # Drawn first, since a process that is killed while it has a draft leaves that behind.
    drawn = _drawn(figure, Path(path).suffix.lower(), dpi=150)
    with atomically(Path(path)) as draft:
        draft.write_bytes(drawn)


def _drawn(figure: Figure, suffix: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": SIGNATURE}):  # Otherwise an SVG's ids are random.
        figure.savefig(buffer, format=suffix[1:], dpi=dpi, metadata=METADATA[suffix])
    return buffer.getvalue()


def _data_uri(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(_drawn(figure, ".png", dpi=170)).decode()


def _cell(value: object) -> str:
    """A value in a table on a page."""
    if not isinstance(value, int | float) or isinstance(value, bool):
        return "" if value is None else str(value)
    if value != value:
        return ""
    text = f"{value:,.0f}" if value % 1 == 0 else f"{round(value, 4) + 0.0:.4f}"
    return text.replace("-", "−")


def render_page(package: str, template: str, **values: Any) -> str:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "uri": _data_uri,
        "cell": _cell,
        "share": lambda value: f"{round(value, 2) + 0.0:.2f}".replace("-", "−"),
        "percent": lambda share: "–" if share != share else f"{share:.0%}",
        "signed": lambda value: "–" if value != value else f"{value:+.2f}".replace("-", "−"),
    }
    return environment.get_template(template).render(signature=SIGNATURE, **values)
