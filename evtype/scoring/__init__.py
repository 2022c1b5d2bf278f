"""Readers, batteries and the one scorer. Nothing here needs torch."""

from evtype.scoring.batch import EvalBatch
from evtype.scoring.battery import Battery
from evtype.scoring.inference import agreement, audit, compare, estimates
from evtype.scoring.readers import LEAST_SQUARES, Answers, LeastSquares, Reader
from evtype.scoring.release import summarise_release
from evtype.scoring.scorer import FLAT, score_readers, verdicts
from evtype.scoring.summary import noise_floor, read_scores, summarise

__all__ = [
    "FLAT", "LEAST_SQUARES", "Answers", "Battery", "EvalBatch", "LeastSquares", "Reader",
    "agreement", "audit", "compare", "estimates", "noise_floor", "read_scores", "score_readers",
    "summarise", "summarise_release", "verdicts",
]  # fmt: skip
