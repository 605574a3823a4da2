"""Choose the database from what the caller gave."""

import os
import re
from typing import TypeAlias

from goalstate.errors import InputError, needs_extra
from goalstate.log.base import Log
from goalstate.log.bundles import is_bundle, open_bundle
from goalstate.log.sqlite import SqliteLog

Location: TypeAlias = str | os.PathLike[str]

_POSTGRESQL = re.compile(r"\s*postgres(ql)?(\+\w+)?:", re.IGNORECASE)
# Meant for a server. As a file's name it would put a password on the disk and in messages.
_NOT_A_PATH = re.compile(r"://|(^|\s)(host|dbname|password)\s*=")


def open_log(location: Location, *, read_only: bool, timeout: float) -> Log:
    path = os.fspath(location)
    if _POSTGRESQL.match(path):
        with needs_extra("postgres"):
            from goalstate.log.postgres import PostgresLog
            from goalstate.log.postgres_url import parse_url
        return PostgresLog(parse_url(path), read_only=read_only, timeout=timeout)
    if not path or _NOT_A_PATH.search(path):
        raise InputError('a store is a file path, ":memory:" or a postgresql:// URL')
    if path.lower().endswith(".jsonl") or is_bundle(path):
        return open_bundle(path)
    return SqliteLog(path, read_only=read_only, timeout=timeout)
