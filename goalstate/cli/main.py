"""The entry point. Only the module of the command that was asked for is imported."""

import gc
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from goalstate.errors import DamagedLogError, GoalsFailedError, GoalstateError

# panel in the help -> command -> "module:function" within this folder
COMMANDS = {
    "Start here": {"demo": "demo:demo"},
    "Read": {
        "threads": "reading:threads",
        "show": "reading:show",
        "replay": "reading:replay",
        "dataset": "reading:dataset",
        "why": "why:why",
    },
    "Work": {
        "launch": "launching:launch",
        "run": "running:run",
        "submit": "submitting:submit",
        "validate": "validating:validate",
    },
    "Audit": {
        "verify": "verifying:verify",
        "review": "reviewing:review",
        "decisions": "questions:decisions",
        "failures": "questions:failures",
        "stats": "questions:stats",
        "keygen": "checkpoints:keygen",
        "checkpoint": "checkpoints:checkpoint",
        "export": "bundles:export",
        "import": "importing:import_file",
        "erase": "erasing:erase",
        "report": "serving:report",
    },
    "Test": {"check": "checking:check", "diff": "diffing:diff", "fork": "forking:fork"},
    "Operate": {
        "serve": "serving:serve",
        "mcp": "mcp:mcp",
        "watch": "watching:watch",
        "recover": "recovering:recover",
        "rebuild": "verifying:rebuild",
    },
}


def build_app(only: str | None = None) -> typer.Typer:
    app = typer.Typer(
        name="goalstate", add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    app.callback(help="Make an AI agent prove it did the work.")(lambda: None)
    known = any(only in commands for commands in COMMANDS.values())
    for panel, commands in COMMANDS.items():
        for name, target in commands.items():
            if name == only or not known:
                module, function = target.split(":")
                command = getattr(import_module(f"goalstate.cli.{module}"), function)
                app.command(name, rich_help_panel=panel)(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # Its pool warns of each connection that an outage or Ctrl-C cuts; we report the cause once.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    # A narrow encoding, as on some Windows consoles, must not end a report halfway.
    getattr(sys.stdout, "reconfigure", dict)(errors="backslashreplace")
    try:
        # What imports make lives to the end, so to sweep it, now or at exit, is time lost.
        gc.disable()
        app = build_app(next(iter(arguments), None))
        gc.freeze()
        gc.enable()
        app(arguments, prog_name="goalstate")
    except (GoalstateError, OSError) as error:
        from goalstate.values import printable

        print(f"goalstate: {printable(str(error))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, DamagedLogError | GoalsFailedError) else 2)
