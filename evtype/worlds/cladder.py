"""Read CLadder's file of causal models (Jin et al., NeurIPS 2023; MIT licence)."""

import json
import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np

from evtype.errors import EvtypeError
from evtype.files import local_or_download
from evtype.worlds.binary import BinaryModel

COMMIT = "3d2d1169b4b939a09048a6a75956c8972a93cc38"
URL = f"https://github.com/causalNLP/cladder/raw/{COMMIT}/data/test-model-meta.json"
SHA256 = "1223621dc2d12ea061f4242474638dc6770f3c48aa24eeafdc6118ab3f6b4148"
# The file says which variables are unobserved only in its prose.
HIDDEN = {"iv": {"V1"}, "frontdoor": {"V1"}, "arrowhead": {"V2"}}
FAMILIES = (
    *HIDDEN,
    "chain",
    "collision",
    "confounding",
    "diamond",
    "diamondcut",
    "fork",
    "mediation",
)
# Its published answers treat Y's parents as independent, which in this family they are not.
INEXACT = "arrowhead"
MAX_BYTES = 50 * 10**6
MAX_VARIABLES = 12


@dataclass(frozen=True)
class Record:
    number: int  # Its place in the file.
    family: str
    model: BinaryModel
    published_ate: float


def read_cladder(path: str | Path | None = None) -> list[Record]:
    """Every record of a local file or, without one, of the authors' file, downloaded once."""
    path = local_or_download(path, URL, SHA256)
    if path.stat().st_size > MAX_BYTES:
        raise EvtypeError(f"{path} is over {MAX_BYTES // 10**6} MB; give CLadder's file of models.")
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise EvtypeError(f"{path} is not JSON ({error}); download it again.") from None
    if not isinstance(entries, list) or not entries:
        raise EvtypeError(f"{path} must hold a list of models, as test-model-meta.json does.")
    records = []
    for number, entry in enumerate(entries):
        try:
            records.append(_record(number, entry))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise EvtypeError(
                f"Record {number} of {path} is malformed: {cause}. Mend or remove that record."
            ) from None
    return records


def _record(number: int, entry: Any) -> Record:
    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    if len(entry["params"]) > MAX_VARIABLES:
        raise ValueError(f"it has over {MAX_VARIABLES} variables")
    tables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
    for key, numbers in entry["params"].items():
        if not (match := re.fullmatch(r"p\((\w+)(?:\|(\w+(?:,\w+)*))?\)", key.replace(" ", ""))):
            raise ValueError(f"{key!r} is not of the form 'p(Y | A, B)'")
        name, parents = match[1], tuple(match[2].split(",") if match[2] else ())
        if name in tables or len(set(parents)) < len(parents):
            raise ValueError(f"{name} has two tables, or one parent twice")
        table = np.array(numbers, dtype=float)
        # Some records write a root's probability as a list of one.
        table = table.reshape(()) if table.size == 1 else table
        if table.shape != (2,) * len(parents) or not ((table >= 0) & (table <= 1)).all():
            raise ValueError(f"{key!r} needs {2 ** len(parents)} number(s) from 0 to 1")
        tables[name] = parents, table
    graph = {name: parents for name, (parents, _) in tables.items()}
    if orphans := {"X", "Y"}.union(*graph.values()) - tables.keys():
        raise ValueError(f"{min(orphans)} has no table")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        raise ValueError("its graph has a cycle") from None
    edges = {f"{parent}->{name}" for name, (parents, _) in tables.items() for parent in parents}
    if edges != set(entry["structure"].replace(" ", "").split(",")):
        raise ValueError("its structure and its params give different graphs")
    if (family := str(entry["graph_id"]).strip().lower()) not in FAMILIES:
        raise ValueError(f"its graph_id is none of {', '.join(FAMILIES)}")
    # Sorted, so that the order of the keys does not change the records drawn.
    by_name = {name: tables[name] for name in sorted(tables)}
    model = BinaryModel(by_name, "X", "Y", frozenset(HIDDEN.get(family, ())))
    return Record(number, family, model, float(entry["groundtruth"]["ATE(Y | X)"]))


def distinct(records: list[Record]) -> list[Record]:
    """The first of each group of records that differ only in their wording."""
    firsts: dict[str, Record] = {}
    for record in records:
        firsts.setdefault(record.model.hash, record)
    return list(firsts.values())
