"""Commands that check a store and mend its index."""

import typer

from goalstate.cli.options import DEFAULT_DB, Db, Json, print_json, to_change, to_read
from goalstate.cli.terminal import console, line, progress
from goalstate.store.store import Store


def verify(db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Check every hash, transition and index. Exits 1 if anything is wrong."""
    with to_read(db) as store, progress("Verifying", lambda: count_streams(store)) as advance:
        report = store.verify(progress=advance)
    if json:
        print_json(report)
    elif report.ok:
        erased = f", {report.erased_threads:,} erased" if report.erased_threads else ""
        counts = f"{report.commits:,} commits in {report.threads:,} threads{erased}"
        console().print(line(f"✓ Verified {counts}.", "green"), line(report.established), sep="\n")
    else:
        console().print(line(f"✗ Verification failed. Faults: {len(report.problems):,}", "red"))
        for fault in report.problems:
            console().print(line(f"  {fault}"), soft_wrap=True)
    raise typer.Exit(0 if report.ok else 1)


def rebuild(db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Make every index again, from the log alone."""
    with to_change(db) as store:
        streams = count_streams(store)
        with progress("Rebuilding", lambda: streams) as advance:
            store.rebuild(progress=advance)
    if json:
        print_json({"streams": streams})
    else:
        console().print(line(f"✓ Rebuilt the index from {streams:,} streams.", "green"))


def count_streams(store: Store) -> int:
    return int(store.log.query("SELECT count(*) FROM goalstate_commits WHERE version = 1")[0][0])
