"""`goalstate check`."""

from typing import Annotated

import typer

from goalstate.cli.assignments import Set, assignments
from goalstate.cli.goal_code import Imports
from goalstate.cli.options import Json, print_json
from goalstate.cli.terminal import say
from goalstate.errors import InputError
from goalstate.regression import checking

_COLOURS = {"- ": "red", "+ ": "green"}


def check(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Recordings, folders of them, or stores."),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Judge by this template's goals, not the recorded ones."),
    ] = None,
    values: Set = None,
    imports: Imports = None,
    db: Annotated[str | None, typer.Option(metavar="STORE", help="A store to check.")] = None,
    json: Json = False,
) -> None:
    """Judge recorded answers again by today's rules. Exits 1 if a verdict or an outcome differs."""
    locations = [*(paths or ()), *filter(None, [db])]
    if not locations:
        raise InputError("name a recording, a folder of recordings, or a store")
    if template:
        from goalstate.goals.templates import Template

        loaded = Template.load(template)
        given = loaded.parse_values(assignments("--set", values))
        report = checking.check(*locations, template=loaded, values=given)
    elif values:
        raise InputError("--set needs --template")
    else:
        report = checking.check(*locations)
    if json:
        print_json(report)
        raise typer.Exit(0 if report.ok else 1)
    for text in report.lines():
        say(text, _COLOURS.get(text[2:4], "") if text.startswith("  ") else "bold")
    for reason, count in report.skipped.items():
        say(f"Threads skipped as {reason}: {count:,}", "yellow")
    counts = f"Threads: {report.threads:,}. Files: {report.files:,}."
    if report.ok:
        say(f"✓ Every verdict and outcome is as recorded. {counts}", "green")
    else:
        say(f"✗ Changed: {len(report.changed):,} (- recorded, + today). {counts}", "red")
    raise typer.Exit(0 if report.ok else 1)
