"""Read-only tools over a dataset's files. Each returns bounded text, which keeps integers exact."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import FunctionToolset

from goalstate.agents.csv_queries import CsvTable
from goalstate.agents.data_folder import DatasetFiles
from goalstate.errors import InputError
from goalstate.limits import MAX_TOOL_OUTPUT
from goalstate.values import encodable

_PIECE = MAX_TOOL_OUTPUT // 4  # a longer line is read as several, so that all of it can be reached


class DataTools:
    """The docstrings of the three tools are what the model reads."""

    def __init__(self, files: DatasetFiles) -> None:
        self._files = files
        self._table: tuple[Path, CsvTable] | None = None

    def list_files(self, start: int = 1) -> str:
        """List the dataset's files with their sizes in bytes, from the `start`th on."""
        with _told_to_model():
            listed = (
                (number, f"{path.relative_to(self._files.base).as_posix()} {path.stat().st_size}")
                for number, path in islice(enumerate(self._files, 1), max(start, 1) - 1, None)
            )
            return _page(listed, "Go on with start={}") or "No files."

    def read_file(self, path: str, start: int = 1, containing: str = "") -> str:
        """Read a text file's numbered lines from line `start`; only those `containing` a text,
        in any letter case, if one is given."""
        wanted = containing.casefold()
        with (
            _told_to_model(),
            self._files.locate(path).open(encoding="utf-8-sig", errors="replace") as file,
        ):
            lines = (
                (number, f"{number}: {line}")
                for number, line in enumerate(_lines(file), 1)
                if number >= start and wanted in line.casefold()
            )
            return _page(lines, "Go on with start={}") or "No such lines."

    def query_csv(self, path: str, sql: str = "SELECT * FROM data LIMIT 20") -> str:
        """Run one SQLite SELECT on a CSV file, which is the table `data` with the file's header
        as its columns."""
        with _told_to_model():
            real = self._files.locate(path)
            if self._table is None or self._table[0] != real:
                self._table = (real, CsvTable(real))
            rows = enumerate(self._table[1].query(sql))
            return _page(rows, "Rows from number {} on are left out; use OFFSET or aggregate")


def data_toolset(files: DatasetFiles) -> FunctionToolset[Any]:
    tools = DataTools(files)
    return FunctionToolset([tools.list_files, tools.read_file, tools.query_csv], sequential=True)


@contextmanager
def _told_to_model() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # without its path, which says where this machine keeps things
        raise ToolFailed(f"cannot read it: {error.strerror}") from error
    except (ValueError, sqlite3.Error) as error:
        raise ToolFailed(encodable(str(error))[:_PIECE]) from error


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(_PIECE):
        if "\0" in line:
            raise InputError("this file is not UTF-8 text")
        yield line.removesuffix("\n")


def _page(lines: Iterable[tuple[int, str]], how_to_go_on: str) -> str:
    kept: list[str] = []
    room = MAX_TOOL_OUTPUT - 100
    for number, whole in lines:
        line = encodable(whole if len(whole) <= 2 * _PIECE else f"{whole[: 2 * _PIECE]}… [cut]")
        if (room := room - len(line) - 1) < 0:
            kept.append(f"[Cut here. {how_to_go_on.format(number)}.]")
            break
        kept.append(line)
    return "\n".join(kept)
