"""Reads a seller's CSV file into products and bad rows."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from examples.catalogue.numbers import read_number

COLUMNS = ("sku", "name", "price", "stock")
DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # rows: a title or notes may stand above it

_EURO = re.compile(r"^(€|EUR) ?|\s?(€|EUR)$")


class BadFile(Exception):
    """No row of it can be trusted."""


@dataclass(frozen=True)
class Product:
    sku: str
    name: str
    cents: int
    stock: int


@dataclass(frozen=True)
class BadRow:
    line: int
    problem: str


def read_sheet(text: str) -> tuple[list[Product], list[BadRow]]:
    delimiter, header_line, header = _find_header(text)
    products: list[Product] = []
    bad: list[BadRow] = []
    lines: dict[str, int] = {}
    for line, cells in _rows(text, delimiter):
        if line <= header_line or _names(cells) == header:
            continue
        try:
            product = _product(header, cells)
            if (first := lines.setdefault(product.sku, line)) != line:
                raise ValueError(f"its sku is on line {first} too")
            products.append(product)
        except ValueError as error:
            bad.append(BadRow(line, str(error)))
    return products, bad


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line on which it starts."""
    # Unless it is strict, a quote that is never closed swallows the rest of the file.
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadFile(f"line {line} is not CSV ({error}): check its quotes") from None


def _names(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in cells]


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The delimiter is the one that splits some row into the columns' names."""
    missing = list(COLUMNS)
    for delimiter in DELIMITERS:
        with suppress(BadFile):
            for line, cells in islice(_rows(text, delimiter), HEADER_WITHIN):
                header = _names(cells)
                missing = min(missing, [name for name in COLUMNS if name not in header], key=len)
                if missing:
                    continue
                if twice := [name for name in COLUMNS if header.count(name) > 1]:
                    break
                return delimiter, line, header
        if not missing:
            raise BadFile(f"the header on line {line} has the column {twice[0]} twice")
    raise BadFile(
        f"the file needs a header with the columns {', '.join(COLUMNS)}; missing: {', '.join(missing)}"
    )


def _product(header: list[str], cells: list[str]) -> Product:
    last_named = max(place for place, name in enumerate(header) if name)
    if any(cells[last_named + 1 :]):
        raise ValueError(
            "it has more cells than the header: put quotes around a value that has the separator"
        )
    row = dict(zip(header, cells, strict=False))
    sku, name, price, stock = (row.get(column, "") for column in COLUMNS)
    if not sku or not name:
        raise ValueError(f"the {'name' if sku else 'sku'} is empty")
    return Product(sku, name, read_number("price", _EURO.sub("", price), 2), read_number("stock", stock, 0))
