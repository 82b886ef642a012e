"""The shop's own database, which the web process and the nodes share."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from examples.catalogue.sheet import Product

FILE = "catalogue.sqlite3"

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS uploads (id TEXT PRIMARY KEY, text TEXT);
CREATE TABLE IF NOT EXISTS products (
    seller INTEGER, sku TEXT, name TEXT, cents INTEGER, stock INTEGER, created_by TEXT,
    PRIMARY KEY (seller, sku)
);
"""


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def save_upload(self, id: str, text: str) -> None:
        self._execute("INSERT OR IGNORE INTO uploads VALUES (?, ?)", (id, text))

    def upload(self, id: str) -> str:
        return str(self._execute("SELECT text FROM uploads WHERE id = ?", (id,)).fetchone()[0])

    def save_product(self, seller: int, product: Product, author: str) -> bool:
        """Safe to repeat. True if `author` created the product, now or in an earlier call."""
        [(created_by,)] = self._execute(
            """INSERT INTO products VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (seller, sku) DO UPDATE
               SET name = excluded.name, cents = excluded.cents, stock = excluded.stock
               RETURNING created_by""",
            (seller, product.sku, product.name, product.cents, product.stock, author),
        )
        return bool(created_by == author)

    def products(self, seller: int) -> list[Product]:
        query = "SELECT sku, name, cents, stock FROM products WHERE seller = ? ORDER BY sku"
        return [Product(*row) for row in self._execute(query, (seller,))]


@contextmanager
def connect() -> Iterator[Database]:
    """Each statement commits by itself."""
    with closing(sqlite3.connect(FILE, timeout=30, isolation_level=None)) as connection:
        connection.executescript(_SCHEMA)
        yield Database(connection)
