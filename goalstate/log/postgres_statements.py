"""SQL as PostgreSQL takes it."""

import re
from functools import lru_cache
from itertools import count

from goalstate.log.base import COLUMNS, OUTRANKED

_QUOTED_OR_MARK = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|\?""")
_COMMIT = (
    "$1::text, $2::bigint, $3::bigint, $4::bigint, $5::bigint, $6, $7, $8, $9::text, "
    "$10, $11, $12, $13"
)
_OUTRANKED = OUTRANKED.replace("?", "$14", 1).replace("?", "$15")
_FOLLOWS = """AND ($2 = 1 OR EXISTS (
    SELECT FROM goalstate_commits WHERE stream = $1 AND version = $2 - 1 AND hash = $9))"""


@lru_cache(maxsize=1024)
def numbered(sql: str) -> bytes:
    """With each `?` as `$1`, `$2`…"""
    numbers = count(1)
    return _QUOTED_OR_MARK.sub(
        lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql
    ).encode()


@lru_cache(maxsize=256)
def append_statement(added: int, removed: int, topmost: bool, in_transaction: bool) -> bytes:
    """One statement. Its parameters: the commit, then its topmost, added and removed links.

    It returns a row if the commit was stored. On its own, a commit that does not fit raises.
    That would abort a transaction, so there it pays for a check, and returns no row.
    """
    numbers = count(16 if topmost else 14)

    def link() -> str:
        return "${}::text, ${}::bigint, ${}::text, ${}::bigint".format(
            *(next(numbers) for _ in range(4))
        )

    gently = f"{_FOLLOWS} ON CONFLICT DO NOTHING" if in_transaction else ""
    highest = f"NOT EXISTS ({_OUTRANKED})" if topmost else "true"
    row = f"SELECT {_COMMIT} WHERE {highest} {gently}"
    steps = [f"c AS (INSERT INTO goalstate_commits ({COLUMNS}) {row} RETURNING 1)"]
    if added:
        rows = ", ".join(f"({link()})" for _ in range(added))
        steps.append(f"a AS (INSERT INTO goalstate_links SELECT v.* FROM c, (VALUES {rows}) v)")
    steps += [
        f"r{number} AS (DELETE FROM goalstate_links USING c "
        f"WHERE (subject, stamp, stream, ref) = ({link()}))"
        for number in range(removed)
    ]
    return f"WITH {', '.join(steps)} SELECT 1 FROM c".encode()
