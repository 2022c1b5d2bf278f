"""Records as numbers: the evidence types, their edits, and the training stream."""

from evtype.evidence.contexts import EvidenceConfig, EvidenceType, draw_evidence
from evtype.evidence.edits import (
    CONDITIONS,
    Condition,
    acts_on,
    condition_name,
    standard_conditions,
    under,
)
from evtype.evidence.mix import MixConfig
from evtype.evidence.records import Evidence, Queries, snap
from evtype.evidence.samples import SampleConfig, Samples
from evtype.evidence.stream import QUERY_RANGE, Stream

__all__ = [
    "CONDITIONS", "QUERY_RANGE", "Condition", "Evidence", "EvidenceConfig", "EvidenceType",
    "MixConfig", "Queries", "SampleConfig", "Samples", "Stream", "acts_on", "condition_name",
    "draw_evidence", "snap", "standard_conditions", "under",
]  # fmt: skip
