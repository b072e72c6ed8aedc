"""The ``bayesmotion`` command.

Each module in `COMMANDS` has ``add_arguments(parser)`` and ``run(arguments)``, and its docstring is
its help. A command imports the numerical libraries inside ``run``, so that ``--help`` is instant.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from bayesmotion.cli import demo, primitives, regress, segment, strategies

COMMANDS = {
    "strategies": strategies,
    "regress": regress,
    "segment": segment,
    "primitives": primitives,
    "demo": demo,
}
INTERRUPTED = 130  # the shell's status for Ctrl-C


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    """The parser of all commands."""
    parser = _Parser(prog="bayesmotion", description="Bayesian analysis of human movement.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('bayesmotion')}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input ends in one line on standard error."""
    arguments = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            arguments.run(arguments)
    except ValueError as error:
        _tell("error", error)
        return 1
    except BrokenPipeError:  # the summary went to a reader such as `head`, which has had enough
        return 1
    except OSError as error:
        _tell("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return 1
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        return INTERRUPTED
    return 0


def _tell(kind: str, message: object) -> None:
    print(f"bayesmotion: {kind}:", *str(message).splitlines(), file=sys.stderr)
