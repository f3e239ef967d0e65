"""Rows and columns of text, for listings of images and for labels files."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from colorfast.errors import InvalidInputError


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty ones at the end."""

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def readings(path: Path, text: str) -> Iterator[list[Row]]:
    """The rows that are not empty, once for each usual delimiter. The caller knows which reading makes sense."""
    for delimiter in ",;\t|":
        reader = csv.reader(text.splitlines(keepends=True), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InvalidInputError(f"{path}, line {reader.line_num}: {error}") from error
        for row in rows:
            while row.cells and not row.cells[-1]:
                row.cells.pop()
        yield [row for row in rows if row.cells]


def column_named(header: list[str], names: Iterable[str]) -> int | None:
    """The column with the earliest of `names`, whatever its case and punctuation."""
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return next((plain.index(name) for name in names if name in plain), None)


def plain_number(text: str) -> str:
    """`7.0` as `7`: pandas and spreadsheets turn a column of whole numbers into floats."""
    return match[1] if (match := re.fullmatch(r"(-?\d+)\.0+", text)) else text
