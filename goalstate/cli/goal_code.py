"""`--import`: how a command gets the classes of goals that are defined in Python."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import Annotated

import typer

from goalstate.errors import InputError


def look_in_working_folder() -> None:
    """An installed command, unlike `python`, does not. Last, so that no file shadows a library."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


@contextmanager
def loading_module(failure: str) -> Iterator[None]:
    """The module is the user's: it may raise anything, and must print nothing into our output."""
    look_in_working_folder()
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise InputError(f"{failure}: {type(error).__name__}: {error}") from error


def _import_all(modules: list[str] | None) -> list[str] | None:
    for module in modules or ():
        with loading_module(f"cannot import {module!r}"):
            import_module(module.removesuffix(".py"))
    return modules


# Asked for by whoever runs the command: neither a template nor a log ever names code to run.
Imports = Annotated[
    list[str] | None,
    typer.Option(
        "--import",
        envvar="GOALSTATE_IMPORT",
        metavar="MODULE",
        callback=_import_all,
        help="A module that defines goals in Python. May be repeated.",
    ),
]
