"""The `rmo` command group, and how errors become messages and exit codes."""

import errno
import gc
import logging
import os
import signal
import sys
import threading
from importlib import import_module

import click

from rmo_dask import __version__
from rmo_dask.runtime.buckets import s3_fault
from rmo_dask.runtime.errors import InputError, SetupError
from rmo_dask.runtime.locations import redact

# In workflow order. Each is the `command` of the module of that name.
COMMANDS = (
    "demo",
    "predict",
    "fetch",
    "ingest",
    "inspect",
    "store",
    "pairs",
    "train",
    "validate",
    "survival",
    "embed",
    "markers",
    "cnv",
    "run",
    "registry",
    "serve",
)
_BAD_PATH = {errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG}
_EXPECTED = (InputError, SetupError, OSError, MemoryError)
_INTERRUPTED = 130
_GRACE_SECONDS = 1


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"rmo_dask.cli.{name}").command if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            raise
        except Exception as error:
            if not (isinstance(error, _EXPECTED) or s3_fault(error)):
                raise
            click.echo(f"Error: {redact(_message(error))}", err=True)
            usage = isinstance(error, InputError) or getattr(error, "errno", None) in _BAD_PATH
            ctx.exit(2 if usage else 1)


def _message(error: Exception) -> str:
    if not isinstance(error, InputError | SetupError) and (fault := s3_fault(error)):
        return f"Cannot use S3: {fault}."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + redact(record.getMessage()), file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rmo-dask")
def rmo() -> None:
    """Tell where a tumour came from by its DNA methylation or miRNA. For research use only."""
    log = logging.getLogger("rmo_dask")
    log.handlers = [_Messages()]
    log.setLevel(logging.INFO)


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that lands in a destructor or a callback, as imports have."""
    if issubclass(lost.exc_type, KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def _abandon_tasks() -> None:
    """The command has tidied up, but Python would wait for a running task, which can take hours."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    deadline = threading.Timer(_GRACE_SECONDS, os._exit, [_INTERRUPTED])
    deadline.daemon = True
    deadline.start()


def main() -> None:
    sys.unraisablehook = _interrupt_again
    # Imports make very many objects and no garbage. Looking through them again and again, and
    # once more at exit, would be a fifth of a short command's time.
    gc.set_threshold(50_000)
    try:
        rmo(prog_name="rmo")
    except SystemExit as end:
        if end.code == _INTERRUPTED:
            _abandon_tasks()
        raise
    finally:
        gc.freeze()
