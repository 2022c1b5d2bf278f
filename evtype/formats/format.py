"""The one object that writes evidence as tokens, and says what each position is."""

from functools import lru_cache
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import Field, model_validator

from evtype.errors import EvtypeError, quoted
from evtype.evidence import Evidence, Queries
from evtype.formats import grammars
from evtype.formats.grammars import Order, Query, Record
from evtype.formats.layout import NOTHING, NUMBER, OPENING, QUERY, SLOTS_PER_RECORD, Layout
from evtype.formats.templates import (
    COLUMN,
    PLACEHOLDER,
    QUERIES,
    ROLE,
    SLOT,
    SOURCE,
    Tables,
    every_record,
    examples,
    tabulate,
)
from evtype.formats.tree import Prompts, Tree, grow_tree
from evtype.formats.vocabulary import FIRST_NAME, NUMERALS, SYMBOLS, ZERO
from evtype.settings import Settings

IDLE_ORDER = (
    "prompt.order chooses among the built-in formats, and these settings have a format of your "
    "own. Leave it out, or drop your format with prompt.templates = []."
)
NO_DIGITS = np.zeros((1, 1, 0), dtype=np.int64)


class Format(Settings):
    """How records and queries are written as tokens. A run takes it as the setting `prompt`.

    For a format of your own, subclass this and override `record`, and `query` if you like.

    Args:
        resolution: The step to which values are rounded. A number is written as a count of steps.
        digits: The decimal digits of that count. Each is a token, and carries the sign.
        order: `query_first` starts each record with the variable that the query will set. `name`
            keeps alphabetical order, except that a variable that was set comes first. `published`
            is the paper's: alphabetical order, after an extra cell for a variable that was set.
        templates: The text that a subclass wrote for each shape of record. evtype fills this in, so
            that a run opens without the subclass's code.

    Example:
        evtype.Format(resolution=0.1, digits=2, order="published")
    """

    resolution: float = Field(default=0.5, gt=0)
    digits: int = Field(default=1, ge=1, le=15)
    order: Order = "query_first"
    templates: tuple[tuple[str, str], ...] = Field(default=(), repr=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_names(cls, given: Any) -> Any:
        if isinstance(given, str | type):
            raise ValueError(
                f"{quoted(given)} is not a format. Choose a built-in one with prompt.order. Give "
                "your own as an instance in Python, or take it from a run with --config "
                "RUN/run.json."
            )
        return given

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        if self.templates and self.order != "query_first":
            raise ValueError(IDLE_ORDER)
        if wrong := [word for word in self.symbols if not word.isprintable()]:
            raise ValueError(f"The word {quoted(wrong[0])} cannot be printed; use another.")
        return self

    def __repr_args__(self) -> Any:
        shown = dict(super().__repr_args__())
        if self.templates:
            del shown["order"]
            shown["own"] = examples(self.templates)
        return shown.items()

    def record(self, record: Record) -> str:
        """The text of one record. Its length may depend on its kind and size, but not its values.

        Args:
            record: Has a `.kind` (`passive` or `experiment`), its `.cells` in alphabetical order,
                the `.cause` cell that the query will set, and the `.target` cell that was set, or
                None. A cell's `.name` and `.number` are placeholders, and `str(cell)` has both.

        Example:
            class Backwards(evtype.Format):
                def record(self, record):
                    tag = f"<do> {record.target.name}" if record.target else "<obs>"
                    return " ".join([tag, *map(str, reversed(record.cells))])
        """
        return grammars.record_in_symbols(record, self.order)

    def query(self, query: Query) -> str:
        """The text of the query, which the answer will follow.

        Args:
            query: Has the `.cause` cell, the placeholder of the `.outcome`'s name, and `.seen`,
                which is true if the cause was only seen at its value and not set to it.

        Example:
            class OutcomeFirst(evtype.Format):
                def query(self, query):
                    return f"{'<see>' if query.seen else '<ask>'} {query.outcome} {query.cause}"
        """
        return grammars.query_in_symbols(query)

    def as_data(self, most_variables: int) -> Format:
        """A subclass's format as plain settings, for records of up to `most_variables` variables.

        Example:
            evtype.Format().as_data(5)
        """
        if type(self) is Format:
            if self.templates:
                _tables(self, most_variables)  # It refuses a size that was not stored.
            return self
        shapes = [each for n in range(2, most_variables + 1) for each in every_record(n)]
        texts = {key: self.record(record) for key, _, record in shapes}
        texts |= {key: self.query(query) for key, query in QUERIES.items()}
        if not all(isinstance(text, str) for text in texts.values()):
            raise EvtypeError(f"{type(self).__name__}'s record and query must each return a str.")
        templates = tuple(texts.items())
        return Format(resolution=self.resolution, digits=self.digits, templates=templates)

    # Numbers and symbols.

    @property
    def symbols(self) -> tuple[str, ...]:
        """The vocabulary: the 41 built-in symbols, then any others that the templates use."""
        return _symbols(self.templates)

    @property
    def max_count(self) -> int:
        """The largest count of steps that the digits can write."""
        return int(10**self.digits - 1)

    @property
    def place_values(self) -> Int[np.ndarray, " digit"]:
        """The steps that each digit stands for, such as 10 and 1."""
        return 10 ** np.arange(self.digits - 1, -1, -1)

    def write(self, values: Float[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape digit"]:
        """The token ids of each of `values`. One beyond the range is written as its edge.

        Example:
            evtype.Format().write(np.array([1.0, -2.5]))
        """
        count = np.rint(values / self.resolution).clip(-self.max_count, self.max_count)
        whole = count.astype(np.int64)[..., None]
        return ZERO + np.sign(whole) * (np.abs(whole) // self.place_values % 10)

    def read(self, tokens: Int[np.ndarray, "*shape digit"]) -> Float[np.ndarray, "*shape"]:
        """The values that `tokens` stand for. NaN for other symbols, or digits of both signs.

        Example:
            evtype.Format().read(np.array([[11], [4]]))  # 1.0 and -2.5.
        """
        digits = tokens - ZERO
        mixed = (digits < 0).any(-1) & (digits > 0).any(-1)
        well_formed = (tokens < len(NUMERALS)).all(-1) & ~mixed
        return np.where(well_formed, digits @ self.place_values * self.resolution, np.nan)

    def clipped(self, values: Float[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        """Whether each of `values` is beyond the range that can be written.

        Example:
            evtype.Format().clipped(np.array([4.5, 5.0]))  # False and True.
        """
        return np.abs(np.rint(values / self.resolution)) > self.max_count

    def decode(self, tokens: Any) -> str:
        """The text of a sequence of `tokens`, given by their ids.

        Example:
            evtype.Format().decode([37, 19, 11])  # "<obs> a +2"
        """
        return " ".join(self.symbols[token] for token in tokens)

    # A wording spells in text what these spell in ids.

    def _opening(self) -> str:
        return "<bos>"

    def _split(self, fixed: str) -> list[str]:
        return fixed.split()

    def _spell(self, names: np.ndarray, values: np.ndarray, words: list[str]) -> list[np.ndarray]:
        return [FIRST_NAME + names, self.write(values), np.array([*map(self.symbols.index, words)])]

    # Whole prompts.

    def length(
        self, n_passive: float, n_probes: float, n_variables: int, n_queries: int = 1
    ) -> float:
        """The tokens of a context and its queries, each with all but its answer's last digit.

        Args:
            n_passive: The number of passive records.
            n_probes: The number of experiments.
            n_variables: The number of variables in a record.
            n_queries: The number of queries that share the context.

        Example:
            evtype.Format().length(4, 2, n_variables=5)
        """
        tables = _tables(self, n_variables)
        records = n_passive * tables.lengths["passive"] + n_probes * tables.lengths["experiment"]
        return (
            len(tables.opening) + records + n_queries * (tables.lengths["query"] + self.digits - 1)
        )

    def prompts(
        self,
        evidence: Evidence,
        queries: Queries,
        digits: Int[np.ndarray, "#context #query digit"] = NO_DIGITS,
        digit_parents: tuple[int, ...] = (),
    ) -> Prompts:
        """Write each context and all its queries as one sequence of `.tokens`.

        The result's `.tree` says which positions see which, so that no query sees another.

        Args:
            evidence: The contexts.
            queries: Their queries.
            digits: The ids of answer digits to put after each query, to condition on.
            digit_parents: For each of those digits, the one that it follows, or -1 for the query.

        Example:
            evtype.Format().prompts(evidence, queries).tokens
        """
        tables, records, asked = self._look_up(evidence, queries)

        def filled(table: np.ndarray, names: np.ndarray, values: np.ndarray) -> np.ndarray:
            *own, words = self._spell(np.broadcast_to(names, values.shape), values, tables.words)
            own[1] = own[1].reshape(*values.shape[:2], values.shape[2] * self.digits)
            words = np.broadcast_to(words[::-1], (*values.shape[:2], len(words)))
            return np.take_along_axis(np.concatenate([*own, words], 2), table[..., SOURCE], 2)

        value = queries.value[..., None].repeat(2, 2)
        branches = filled(asked, _names_asked(evidence, queries), value)
        digits = np.broadcast_to(digits, (*branches.shape[:2], len(digit_parents)))
        nothing = np.zeros((len(evidence), 1, 0), dtype=np.int64)
        tokens = _joined(
            records[..., ROLE] != NOTHING,
            filled(tables.opening[None, None], nothing, nothing)[:, 0],
            filled(records, evidence.names[:, None], evidence.values),
            np.concatenate([branches, digits], 2),
        )
        n_queries, query_length = branches.shape[1:]
        n_context = tokens.shape[1] - n_queries * (query_length + len(digit_parents))
        return Prompts(tokens, grow_tree(n_context, n_queries, query_length, digit_parents))

    def layout(self, evidence: Evidence, queries: Queries, tree: Tree) -> Layout:
        """For each position of the prompts: its record, its variable and its role.

        Args:
            evidence: The contexts.
            queries: Their queries.
            tree: The tree that `prompts` gave for them.

        Example:
            form = evtype.Format()
            form.layout(evidence, queries, form.prompts(evidence, queries).tree).record
        """
        tables, records, asked = self._look_up(evidence, queries)
        n_contexts, n_queries, query_length = asked.shape[:3]
        n_digits = len(tree.answer_positions) // n_queries - 1
        digits = np.broadcast_to([0, NUMBER, 1, 0], (n_contexts, n_queries, n_digits, 4))
        asked, is_written = np.concatenate([asked, digits], 2), records[..., ROLE] != NOTHING

        def joined(opening: Any, in_records: Any, in_queries: Any) -> np.ndarray:
            shapes = [(n_contexts, len(tables.opening)), is_written.shape, asked.shape[:3]]
            return _joined(
                is_written,
                *map(np.broadcast_to, (opening, in_records, in_queries), shapes, strict=True),
            )

        def variables(table: np.ndarray, names: np.ndarray) -> np.ndarray:
            found = np.take_along_axis(names, table[..., COLUMN], 2)
            return np.where(table[..., COLUMN] == NOTHING, NOTHING, found)

        ids, pair = evidence.record_id, _names_asked(evidence, queries)
        # An edit may repeat a record, and each copy needs slots of its own.
        copies = np.tril(ids[:, :, None] == ids[:, None], -1).sum(2)
        first_slot = (2**20 + 2**8 * ids + copies)[..., None] * SLOTS_PER_RECORD
        in_queries = SLOTS_PER_RECORD + np.arange(asked[0, ..., 0].size).reshape(n_queries, -1)
        cause, outcome = (
            np.take_along_axis(evidence.names, column[:, None], 1).repeat(len(tree.query), 1)
            for column in (evidence.cause, evidence.outcome)
        )
        return Layout(
            part=joined(OPENING, evidence.kind_number[..., None], QUERY),
            role=joined(NOTHING, records[..., ROLE], asked[..., ROLE]),
            record=joined(NOTHING, np.arange(ids.shape[1])[:, None], NOTHING),
            variable=joined(
                NOTHING, variables(records, evidence.names[:, None]), variables(asked, pair)
            ),
            predicts=joined(False, False, np.arange(asked.shape[2]) >= query_length - 1),
            cause=cause,
            outcome=outcome,
            slot=joined(tables.opening[:, SLOT], first_slot + records[..., SLOT], in_queries),
        )

    def _look_up(
        self, evidence: Evidence, queries: Queries
    ) -> tuple[Tables, np.ndarray, np.ndarray]:
        tables = _tables(self, evidence.values.shape[2])
        records = tables.records[evidence.kind_number, evidence.target, evidence.cause[:, None]]
        return tables, records, tables.queries[queries.seen.astype(int)]


def _names_asked(evidence: Evidence, queries: Queries) -> Int[np.ndarray, "context query 2"]:
    columns = np.stack(np.broadcast_arrays(evidence.cause[:, None], queries.outcome), 2)
    return np.take_along_axis(evidence.names[:, None], columns, 2)


def _joined(is_written: Bool[np.ndarray, "context record token"], *parts: np.ndarray) -> np.ndarray:
    """The opening, the records without their padding, and the branches, in one sequence."""
    opening, records, branches = parts
    if np.ptp(is_written.sum((1, 2))):
        raise EvtypeError(
            "In this format the kinds of record differ in length, so an edit must leave equally "
            "many of each kind in every context."
        )
    parts = (opening, records[is_written], branches)
    return np.hstack([part.reshape(len(opening), -1) for part in parts])


@lru_cache(maxsize=256)
def _tables(form: Format, n_variables: int) -> Tables:
    stored = dict(form.templates)

    def text_of(key: str, shape: Record | Query) -> str:
        if not stored:
            return form.record(shape) if isinstance(shape, Record) else form.query(shape)
        if key not in stored:
            raise EvtypeError(
                f"This format was stored without records of {n_variables} variables. Train from "
                f"the script that has its class, with worlds.names = {n_variables} or more."
            )
        return stored[key]

    return tabulate(text_of, form._opening(), form._split, n_variables, form.digits)


@lru_cache(maxsize=32)
def _symbols(templates: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    used = " ".join(PLACEHOLDER.sub(" ", text) for _, text in templates).split()
    return tuple(dict.fromkeys([*SYMBOLS, *used]))
