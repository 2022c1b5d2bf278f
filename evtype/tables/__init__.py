"""Tables: our own results, and the files that users bring."""

from evtype.tables.results import read_table, write_table

__all__ = ["read_table", "write_table"]
