"""Open a run for patching."""

from pathlib import Path
from typing import Any, Literal

from evtype.errors import EvtypeError, explained
from evtype.experiment.gpt_run import GPTRunConfig
from evtype.experiment.lab_run import LabRunConfig
from evtype.experiment.run import open_gpt_run
from evtype.models.reader import ModelReader
from evtype.models.readout import Decoding, Readout
from evtype.patching.bench import COLUMNS, FIRST_COLUMNS, Among, Bench
from evtype.progress import Progress, silent
from evtype.results import CsvOutput
from evtype.runs.shipped import RunLike
from evtype.scoring import Battery
from evtype.settings import Settings
from evtype.worlds import Source

EditName = Literal["transplant", "zero", "mean", "resample", "knockout", "steer"]
N_REP = 4
RELEASES = CsvOutput.of(
    ",".join(FIRST_COLUMNS), ",".join([*COLUMNS, "worlds_set_aside", "step", "arm"])
)


class Dissection(Settings):
    """What makes a folder of analyses that of one run on some worlds."""

    run: GPTRunConfig
    checksums: dict[str, str]
    decoding: str
    battery: Battery
    worlds: tuple[int, ...]


@explained()
def bench(
    run: RunLike,
    *,
    among: Among = "reversed",
    worlds: str | Path | Source | None = None,
    decoding: Decoding = "expectation",
    device: str = "auto",
    progress: Progress = silent,
    **battery: Any,
) -> Bench:
    """The run's model with the test worlds that it gives the verdict `among`, ready to patch."""
    opened = open_gpt_run(run)
    chosen_on = opened.config.battery(worlds, **{"n_rep": N_REP, **battery})
    reader = ModelReader(opened.model(device), Readout(opened.config.prompt, decoding))
    return Bench.choose(reader, chosen_on, among, progress)


def require_passive(config: LabRunConfig) -> None:
    if not config.evidence.n_passive:
        raise EvtypeError(
            f"A run of type {config.evidence.type!r} has no passive records to zero, so there is "
            "nothing to release. Patch an obs or obs_probe run, or choose the donor other_world."
        )
