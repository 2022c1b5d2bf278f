"""Tables: our own results, and the files that users bring."""

from evtype.tables.results import CsvOutput, read_table, write_table

__all__ = ["CsvOutput", "read_table", "write_table"]
