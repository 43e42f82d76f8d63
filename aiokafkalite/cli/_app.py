"""The tree of commands, and how each outcome becomes one line and an exit status."""

import asyncio
import importlib
import logging
import signal

import click

from aiokafkalite import __version__
from aiokafkalite.errors import KafkaError

from ._running import Interrupted
from ._terminal import describe, tell

_COMMANDS = ["produce", "consume", "copy", "replay", "topics", "groups", "cluster", "broker"]
_HOLD = 1


class _Commands(click.Group):
    """Imports only the command that runs, which shortens every start."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"._{cmd_name}", __package__), cmd_name
        )
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
def _root() -> None:
    """Write, read and manage Apache Kafka's topics and groups."""


class _Warnings(logging.Handler):
    """Shows the clients' warnings a second late, since the error that follows may repeat them."""

    def __init__(self) -> None:
        super().__init__()
        self._held: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        # What the clients log as an error they also raise, and it is reported then.
        if record.levelno != logging.WARNING:
            return
        self._held.append(record.getMessage())
        try:
            asyncio.get_running_loop().call_later(_HOLD, self.flush)
        except RuntimeError:
            self.flush()

    def flush(self, error: str = "") -> None:
        held, self._held = self._held, []
        for message in held:
            if message not in error:
                tell(f"warning: {message}")


def run() -> int:
    warnings = _Warnings()  # `logging` flushes it at exit.
    logging.getLogger("aiokafkalite").addHandler(warnings)
    try:
        return int(_root.main(prog_name="aiokafkalite", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        advice = f" (see '{error.ctx.command_path} --help')" if error.ctx else ""
        tell(f"error: {error.format_message().removesuffix('.')}{advice}")
        return error.exit_code
    except (click.ClickException, KafkaError, ModuleNotFoundError, OSError) as error:
        warnings.flush(describe(error))
        tell(f"error: {describe(error)}")
        return 1
    except click.Abort:
        return 128 + signal.SIGINT
    except Interrupted as interruption:
        return 128 + interruption.signal
