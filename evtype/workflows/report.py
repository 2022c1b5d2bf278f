"""Write the page for a demo's folder or for one run, from what is saved there."""

from pathlib import Path

from evtype.files import check_output, write_text
from evtype.reporting import demo_page, run_page
from evtype.reporting.saving import SIGNATURE
from evtype.runs.folder import MANIFEST, METRICS, read_manifest
from evtype.runs.shipped import SHIPPED_FOLDER, RunLike, find_run

DEMO_MANIFEST = "demo.json"


def report(folder: RunLike, out: str | Path | None = None) -> Path:
    """Write `report.html` into the folder, or to `out`, and return its path."""
    path = Path(folder)
    if any((path / name).is_file() for name in (DEMO_MANIFEST, demo_page.ARMS)):
        page = demo_page.render(path)
    else:
        path = find_run(folder)
        manifest = read_manifest(path / MANIFEST)
        page = run_page.render(
            path.resolve().name, manifest.settings, manifest.step, path / METRICS
        )
    shipped = path.parent == SHIPPED_FOLDER
    target = check_output(
        out or (f"{path.name}.html" if shipped else path / demo_page.PAGE), SIGNATURE
    )
    write_text(target, page)
    return target
