"""The `taut` command. Each subcommand is a module of its own name, imported only when it is used."""

import atexit
import gc
import importlib
import io
import signal
import sys
from typing import Any, NoReturn

import click

from taut import __version__
from taut.cli.console import printable
from taut.errors import TautError

_COMMANDS = {
    "eval": "Compute a formula over tensors in files.",
    "inspect": "List a file's tensors with their statistics.",
    "diff": "Compare the tensors in two files.",
    "convert": "Write a file's tensors in another format.",
    "run": "Run a TFLite model on a file or a folder.",
    "profile": "List where a program's time goes, and what would compile.",
}


class _Failure(click.ClickException):
    exit_code = 2  # 1 is for `taut diff`, to say that the files differ

    def show(self, file: Any = None) -> None:
        click.echo("\n".join(map(printable, f"taut: {self.message}".split("\n"))), err=True)


def _stop(number: int, _frame: object = None) -> NoReturn:
    sys.exit(128 + number)  # as shells report a signal


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the process's program."""
        signal.signal(signal.SIGTERM, _stop)  # how batch systems end a job: the unfinished output must be removed
        atexit.register(gc.freeze)  # a last search for garbage would take longer than the work on a small file
        # On Windows click would take a formula's *, ~ and % for a shell's.
        return super().__call__(*args, windows_expand_args=False, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"taut.cli.{cmd_name}")
        return next(value for value in vars(module).values() if isinstance(value, click.Command))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            _stop(signal.SIGINT)  # click would exit with 1, as if `taut diff` had found a difference
        except BrokenPipeError:
            raise  # click ends quietly when the output goes to `head`
        except (TautError, OverflowError) as error:
            raise _Failure(str(error)) from error
        except OSError as error:
            raise _Failure(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
        except MemoryError as error:
            raise _Failure(f"out of memory: {error}") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="taut")
def main() -> None:
    """Checked tensors, fused: formulas, statistics, comparisons and conversions on tensor and model files."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the terminal's encoding
