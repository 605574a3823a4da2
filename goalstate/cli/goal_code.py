"""`--import`: how a command gets the classes of goals that are defined in Python."""

import os
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import Annotated

import typer

from goalstate.errors import InputError


def look_in_working_folder() -> None:
    """An installed command, unlike `python`, does not. Last, so that no file shadows a library."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def _import_all(modules: list[str] | None) -> list[str] | None:
    for module in modules or ():
        look_in_working_folder()
        try:
            with redirect_stdout(sys.stderr):  # what it prints must not end up in the JSON
                import_module(module.removesuffix(".py"))
        except (Exception, SystemExit) as error:  # the module is the user's, and may raise anything
            raise InputError(
                f"cannot import {module!r}: {type(error).__name__}: {error}"
            ) from error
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
