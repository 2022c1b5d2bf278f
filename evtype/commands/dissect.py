"""Every standard patching analysis of a run, as summary tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.drawing.saving import PAGE_FILE
from evtype.errors import explained, require_one_of
from evtype.experiment.run import open_gpt_run
from evtype.files import check_output, write_text
from evtype.patching import ANALYSES
from evtype.patching.runs import Dissection, bench, refuse_given, require_passive
from evtype.patching.searches import claim_while_useful
from evtype.results import read_table, write_table
from evtype.runs.folder import DISSECTION_MANIFEST, MANIFEST, read_manifest
from evtype.runs.shipped import RunLike
from evtype.settings import as_list
lazy from evtype.reporting import dissection_page


@explained()
def dissect(
    run: RunLike,
    out: str | Path | None = None,
    *,
    analyses: str | Sequence[str] | None = None,
    **options: Any,
) -> dict[str, pd.DataFrame]:
    """Run the standard patching analyses of a run, and summarise each in a table.

    Args:
        run: A GPT's run that reads passive records, such as the shipped `obs_probe`.
        out: A folder for `NAME.csv` of each analysis, and a `report.html` that explains them.
            Tables that are there already are read and not made again, so the same call resumes.
        analyses: Any of `layers`, `heads`, `cells`, `circuit`, `controls`, `attention`,
            `knockouts`, `paths`, `attribution`, `probes`, `steering` and `types`. By default all.
        **options: `among` is the verdict of the worlds to patch: `reversed` (the default), `hit`,
            `flat` or `all`. `worlds`, `passive`, `probes`, `decoding`, `device`, `progress`,
            `n_worlds`, `n_rep` (here 4), `domain` and `seed` are as for `score`.

    Returns:
        The tables, by the name of their analysis.

    Example:
        evtype.dissect("obs_probe", analyses="knockouts", n_worlds=50)["knockouts"]
    """
    refuse_given({"pairs": options.get("pairs")}, "here, since dissect analyses the lab's worlds")
    opened = open_gpt_run(run)
    require_passive(opened)
    names = as_list(analyses) or [
        name for name in ANALYSES if name != "paths" or opened.config.model.layers > 1
    ]
    for name in names:
        require_one_of("analysis", name, ANALYSES)
    chosen = bench(run, **options)
    if out is None:
        return {name: ANALYSES[name](chosen) for name in names}
    identity = Dissection(
        run=opened.config,
        checksums=read_manifest(opened.path / MANIFEST).checksums,
        decoding=chosen.reader.readout.decoding,
        battery=chosen.battery,
        worlds=tuple(chosen.worlds),
    )
    paths = {name: Path(out) / f"{name}.csv" for name in names}
    with claim_while_useful(Path(out), identity, DISSECTION_MANIFEST):
        page = check_output(Path(out) / "report.html", PAGE_FILE)
        for name, path in paths.items():
            if not path.is_file():
                write_table(ANALYSES[name](chosen), path, digits=4)
        write_text(page, dissection_page.render(Path(out)))
        return {name: read_table(path) for name, path in paths.items()}
