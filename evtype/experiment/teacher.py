"""The finished run whose answers become another run's labels."""

from collections.abc import Callable

import numpy as np

from evtype.errors import EvtypeError
from evtype.evidence import Evidence, Queries
from evtype.experiment.lab_run import LabRunConfig, n_names
from evtype.experiment.run import open_lab_run, open_run
from evtype.models.config import ModelConfig
from evtype.runs.shipped import find_finished
from evtype.scoring.scorer import consult
from evtype.training.kinds import RunConfig

# The share of a batch's values that may be beyond the teacher's range but within the student's.
MOST_CLIPPED = 0.05


def teacher_fingerprint(config: RunConfig) -> str | None:
    if not isinstance(config, LabRunConfig) or config.mix.teacher is None:
        return None
    return find_finished(config.mix.teacher)[1].fingerprint


def load_teacher(config: RunConfig) -> Callable[[Evidence, Queries], np.ndarray] | None:
    if not isinstance(config, LabRunConfig) or config.mix.teacher is None:
        return None
    reader = open_lab_run(config.mix.teacher).reader("cpu")
    return lambda evidence, queries: consult(reader, evidence, queries).value


def require_fit_teacher(config: RunConfig) -> None:
    """For a run that is about to begin. One that has begun goes on with the teacher it has."""
    if not isinstance(config, LabRunConfig) or config.mix.teacher is None:
        return
    if fault := _fault(open_run(config.mix.teacher).config, config):
        raise EvtypeError(
            f"mix.teacher = {config.mix.teacher!r} cannot teach this run: {fault}. Train a teacher "
            "with this run's worlds, evidence and prompt settings."
        )


def _fault(teacher: RunConfig, student: LabRunConfig) -> str | None:
    """Why the teacher could not read what the student is asked."""
    if not isinstance(teacher, LabRunConfig):
        return "it is a partial-graph model, which reads no records"
    if (size := max(student.worlds.sizes)) > (most := max(teacher.worlds.sizes)):
        return f"it trained on at most {most} variables, and these worlds have up to {size}"
    if min(each.evidence.alpha for _, each in student.stages()) < 1 and teacher.evidence.alpha == 1:
        return "it was never asked a passive query"
    if student.evidence.alpha > 0 and teacher.evidence.alpha == 0:
        return "it was never asked an interventional query"
    if not isinstance(teacher.model, ModelConfig):
        return None
    form, counts = teacher.prompt, student.mix.most_counts(student.evidence)
    if (names := n_names(student.worlds)) > (known := n_names(teacher.worlds)):
        return f"it knows {known} variable names, and these worlds use {names}"
    if (length := form.length(*counts, size) + 1) > teacher.model.context:
        return f"its context holds {teacher.model.context} tokens, and a prompt takes {length}"
    if form.resolution > student.prompt.resolution:
        return f"it rounds to {form.resolution:g}, and this run to {student.prompt.resolution:g}"
    values = student.stream().at(0).evidence.values
    if (form.clipped(values) & ~student.prompt.clipped(values)).sum() > MOST_CLIPPED * values.size:
        return f"its numbers reach only ±{form.max_count * form.resolution:g}"
    return None
