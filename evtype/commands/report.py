"""Write the page for a run or for a command's folder, from what is saved there."""

from collections.abc import Callable
from pathlib import Path

from evtype.drawing.saving import PAGE_FILE
from evtype.errors import EvtypeError, explained
from evtype.files import check_output, write_text
from evtype.reporting import demo_page, dissection_page, run_page, search_folder
from evtype.reporting.search_folder import CIRCUIT, SUBSPACE
from evtype.results import blamed_on
from evtype.runs.folder import DEMO_MANIFEST, DISSECTION_MANIFEST, MANIFEST, METRICS, read_manifest
from evtype.runs.metrics import no_metrics, read_metrics
from evtype.runs.shipped import SHIPPED_FOLDER, RunLike, find_run
lazy from evtype.experiment.unsealed import require_fitting_settings
lazy from evtype.training.kinds import parse_config


@explained()
def report(folder: RunLike, out: str | Path | None = None) -> Path:
    """Write an HTML report from what is saved in a folder, and return its path.

    Args:
        folder: A run, finished or not, or a folder that `demo`, `dissect`, `circuit` or `subspace`
            filled.
        out: The page to write. By default `report.html` in the folder, or for a shipped run
            `NAME.html` in the working directory.

    Example:
        evtype.report("obs_probe", "obs_probe.html")
    """
    path = Path(folder)
    render = _page_for(path)
    if render is None:
        path, render = find_run(folder), _run_page
    usual = f"{path.name}.html" if path.parent == SHIPPED_FOLDER else path / demo_page.PAGE
    with blamed_on(f"A table in {path}"):
        page = render(path)
    target = check_output(out or usual, PAGE_FILE)
    write_text(target, page)
    return target


def _page_for(folder: Path) -> Callable[[Path], str] | None:
    """What writes the page of a command's folder. None for anything else, such as a run."""

    def holds(*names: str) -> bool:
        return any((folder / name).is_file() for name in names)

    if holds(DEMO_MANIFEST, demo_page.ARMS):
        return demo_page.render
    if holds(MANIFEST):
        return None
    if holds(DISSECTION_MANIFEST):
        return dissection_page.render
    return search_folder.render if holds(CIRCUIT, SUBSPACE) else None


def _run_page(path: Path) -> str:
    manifest = read_manifest(path / MANIFEST)
    settings, step = manifest.settings, manifest.step
    if manifest.seal is None:
        config = parse_config(settings, path / MANIFEST)
        settings = config.model_dump(mode="json")
        if step is not None:
            require_fitting_settings(path, config, step)
    if step is None and not (path / METRICS).exists():
        metrics = no_metrics()
    else:
        metrics = read_metrics(path / METRICS, run_page.columns_drawn(settings))
    if metrics.empty and step == settings["training"]["steps"]:
        raise EvtypeError(f"{path / METRICS} has no rows; restore it from a copy.")
    return run_page.render(path.resolve().name, settings, step, metrics)
