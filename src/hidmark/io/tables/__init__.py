"""Tables in files: CSV, TSV, Parquet and workbooks, as people and spreadsheets save them."""

from hidmark.io.tables.dialect import ReadOptions
from hidmark.io.tables.loading import read_table
from hidmark.io.tables.reading import Table
from hidmark.io.tables.writing import write_rows, write_table

__all__ = ["ReadOptions", "Table", "read_table", "write_rows", "write_table"]
