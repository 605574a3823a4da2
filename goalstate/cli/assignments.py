"""Options of the form `--set NAME=VALUE`."""

from typing import Annotated

import typer

from goalstate.errors import InputError

Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A variable's value. May be repeated."),
]


def assignments(option: str, given: list[str] | None) -> dict[str, str]:
    texts: dict[str, str] = {}
    for each in given or ():
        name, equals, value = each.partition("=")
        if not equals:
            raise InputError(f"{option} takes NAME=VALUE, not {each!r}")
        if name.strip() in texts:
            raise InputError(f"{option} gives {name} twice")
        texts[name.strip()] = value
    return texts
