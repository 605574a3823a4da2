"""A CSV file as a table that a model may query, and can do nothing else with."""

import csv
import io
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from weakref import finalize

from goalstate.errors import InputError
from goalstate.goals.problems import shorten
from goalstate.goals.rows import Table, open_table
from goalstate.limits import MAX_CSV_BYTES, MAX_QUERY_SECONDS

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NUMBER_WOULD_CHANGE = re.compile(r"0\d+|\d{20,}|9\d{18}")  # 007, or perhaps past 64 bits
_NUMBER_IN_DISGUISE = re.compile(r"\W{0,3}\d[\d\s,.']*[^\w\s:/-]?\s?\W?")  # $1,234.50 or 12 %
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_LONGEST_VALUE = 1 << 20


class CsvTable:
    def __init__(self, path: Path) -> None:
        if path.stat().st_size > MAX_CSV_BYTES:
            raise InputError(f"the limit is {MAX_CSV_BYTES >> 20} MiB a CSV file; use read_file")
        # With no name, SQLite keeps what does not fit its cache in a file that it then deletes.
        self._db = db = sqlite3.connect("", check_same_thread=False)
        finalize(self, db.close)
        with open_table(path) as table:
            self._columns = _distinct(table.header)
            types, self._doubts = _survey(self._columns, _cells(table))
        declared = ", ".join(f"{_quoted(c)} {t}" for c, t in zip(self._columns, types, strict=True))
        with db, open_table(path) as table:
            db.execute(f"CREATE TABLE data ({declared})")
            db.executemany(f"INSERT INTO data VALUES ({','.join('?' * len(types))})", _cells(table))
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)

    def query(self, sql: str) -> Iterator[str]:
        """The header and each row, as lines of CSV."""
        used: set[str | None] = set()

        def authorize(action: int, table: str | None, column: str | None, *_: object) -> int:
            used.add(column)
            return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY

        deadline = time.monotonic() + MAX_QUERY_SECONDS
        self._db.set_authorizer(authorize)
        self._db.set_progress_handler(lambda: time.monotonic() > deadline, 1_000)
        try:
            rows = self._db.execute(sql)
            doubts = [doubt for column, doubt in self._doubts.items() if column in used]
            yield "".join(doubts) + _line(column[0] for column in rows.description or ())
            yield from map(_line, rows)
        except sqlite3.Error as error:
            if time.monotonic() > deadline:
                raise InputError(f"the limit is {MAX_QUERY_SECONDS} seconds a query") from None
            columns = ", ".join(map(_quoted, self._columns))
            raise InputError(f"{error}. Give one SELECT on data({columns})") from None


def _cells(table: Table) -> Iterator[list[str | None]]:
    width = len(table.header)
    for line, cells in table.rows:
        if any(cells[width:]):
            raise InputError(f"line {line} has more cells than the header; use read_file")
        if table.separator == ";":  # which spreadsheets choose where the decimal mark is a comma
            cells = [c.replace(",", ".") if _DECIMAL_COMMA.fullmatch(c) else c for c in cells]
        yield [cell or None for cell in cells[:width]] + [None] * (width - len(cells))


def _survey(
    columns: list[str], rows: Iterable[list[str | None]]
) -> tuple[list[str], dict[str, str]]:
    """Each column's type, and a warning for each that SQLite would silently add up wrongly."""
    types = dict.fromkeys(columns, "NUMERIC")
    numeric: set[str] = set()
    texts: dict[str, str] = {}
    for row in rows:
        for column, cell in zip(columns, row, strict=True):
            if cell and _NUMBER.fullmatch(cell):
                numeric.add(column)
                if _NUMBER_WOULD_CHANGE.fullmatch(cell):
                    types[column] = "TEXT"
            elif cell:
                texts.setdefault(column, cell)
    doubts = {
        column: f"[In {_quoted(column)}, values such as {shorten(text, 40)!r} are text, and do not "
        "compare or add up as numbers.]\n"
        for column, text in texts.items()
        if column in numeric or _NUMBER_IN_DISGUISE.fullmatch(text)
    }
    return [*types.values()], doubts


def _distinct(header: list[str]) -> list[str]:
    names: dict[str, str] = {}
    for number, given in enumerate(header, 1):
        name = given or f"column_{number}"
        while name.lower() in names:
            name += f"_{number}"
        names[name.lower()] = name
    return [*names.values()]


def _quoted(name: str) -> str:
    # In double quotes, SQLite would take a mistyped name for a string.
    return "`" + name.replace("`", "``") + "`"


def _line(values: Iterable[object]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(values)
    return text.getvalue().removesuffix("\r\n")
