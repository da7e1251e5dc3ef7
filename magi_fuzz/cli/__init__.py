"""The `magi-fuzz` command. It parses, calls and prints; torch is only ever imported by the workers."""

import io
import signal
import sys
from typing import Annotated

import typer

from magi_fuzz import __version__
from magi_fuzz.cli import cases, fuzzing, init
from magi_fuzz.errors import UsageError, classified
from magi_fuzz.report.terminal import errors, say

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
_FUZZING = (fuzzing.run, fuzzing.check, fuzzing.guards)
for _command in (*_FUZZING, cases.replay, cases.show, cases.report, fuzzing.doctor, init.init):
    app.command()(_command)
_corpus = typer.Typer(no_args_is_help=True, help="Manage saved cases.")
_corpus.command("list")(cases.list_)
_corpus.command()(cases.mark)
_corpus.command()(cases.merge)
app.add_typer(_corpus, name="corpus")


def _print_version(asked: bool) -> None:
    if asked:
        say(f"magi-fuzz {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fuzz a PyTorch compiler pass, and get a counterexample of a few lines."""


def _interrupt(*_: object) -> None:
    """Only once, so that a second Ctrl-C cannot cost the summary."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # One that is ignored stays so, as under nohup.
    earlier = {n: signal.signal(n, _interrupt) for n in _STOPPING if signal.getsignal(n) != signal.SIG_IGN}
    try:
        app()
    except Exception as error:
        if isinstance(found := classified(error), UsageError):
            say(f"error: {found}", "red", to=errors)
        else:
            say(f"{found}\nerror: this is a fault in magi-fuzz itself, not in your pass.", "red", to=errors)
        sys.exit(2)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
