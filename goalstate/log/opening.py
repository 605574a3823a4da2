"""Choose the database from what the caller gave."""

import os
from typing import TypeAlias

from goalstate.errors import InputError
from goalstate.log.base import Log
from goalstate.log.sqlite import SqliteLog

Location: TypeAlias = str | os.PathLike[str]


def open_log(location: Location, *, read_only: bool, timeout: float) -> Log:
    path = os.fspath(location)
    if not path or "://" in path:
        raise InputError('a store is a file path, ":memory:" or a postgresql:// URL')
    return SqliteLog(path, read_only=read_only, timeout=timeout)
