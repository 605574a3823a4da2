"""Find views that would show an auditor something other than the log.

PostgreSQL keeps no view's text, and spells it anew in each version. So a view is ours if it has
the columns and the plan that our definition has. That needs no right on it, and writes nothing.
"""

from collections.abc import Callable, Iterator

from goalstate.log.base import TABLES, Log
from goalstate.log.postgres_views import VIEWS

_RELATIONS = """SELECT relname, CASE relkind WHEN 'v' THEN pg_get_viewdef(oid) END FROM pg_class
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relnamespace =
        (SELECT relnamespace FROM pg_class WHERE oid = 'goalstate_commits'::regclass)"""
_TRIES = 3  # new statistics can change a plan between one look and the next


def impostors(log: Log, prefix: str, shape_of: Callable[[str], object]) -> Iterator[str]:
    """`shape_of` gives a query's columns and plan, or None if it has none."""
    found: dict[str, str | None] = dict(log.query(_RELATIONS))
    yield from (name for name in TABLES if found.get(name))
    prefix = "goalstate_" if "goalstate_events" in found else prefix
    # The other views read this one, which is judged on its own.
    over_events = f"WITH {prefix}events AS NOT MATERIALIZED ({VIEWS['events']}) SELECT * FROM "

    def shape(select: str) -> object:
        return shape_of(f"{over_events} ({select.rstrip(';')}) v")

    for name, select in VIEWS.items():
        if prefix + name in found:
            ours, theirs = select.replace("{prefix}", prefix), found[prefix + name]
            if not (theirs and any(shape(theirs) == shape(ours) for _ in range(_TRIES))):
                yield prefix + name
