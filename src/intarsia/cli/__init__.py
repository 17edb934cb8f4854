"""The command line, a thin layer over the Python API.

Each group of commands is one module. A command reaches the API as `intarsia.<name>`, which is imported on first use,
so that `--help` loads nothing heavy.
"""

import atexit
import gc
import logging
import os
import signal
import sys

# Importing a module adds its commands, and `--help` lists them in this order: that of a user's work.
from intarsia.cli import data, training, scoring, deployment, tools  # noqa: F401  # isort: skip
from intarsia.cli.app import app
from intarsia.errors import IntarsiaError, is_out_of_memory
from intarsia.utils.console import log, printable

NEW_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class MessageHandler(logging.Handler):
    """Prints the package's log on standard error, as plain lines."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print one message, after its level if it is a warning or an error.

        Args:
            record: The message.
        """
        message = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            message = f"{record.levelname.capitalize()}: {message}"
        print(message, file=sys.stderr)


def main() -> None:
    """Run the `intarsia` command. A user's mistake ends it with a message and exit status 1, never a traceback."""
    _configure_process()
    log.addHandler(MessageHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    if len(sys.argv) > 1:
        _keep_only_command(sys.argv[1])
    try:
        app(prog_name="intarsia")
    except (IntarsiaError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)
    except ModuleNotFoundError as error:
        log.error("This needs %s, which is not installed. Install intarsia with its dependencies.", error.name)
        sys.exit(1)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        log.error("Out of memory. Close other programs, or use smaller images.")
        sys.exit(1)


def _configure_process() -> None:
    """The command owns its process, so it may make settings that a library must not impose."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    # OpenVINO then skips its model converter, which takes most of its time to import and holds its telemetry.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    # Our own threads fill the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    # By default torch's threads spin so long in waiting for each other that they crawl beside another program.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # Importing torch makes a million lasting objects, which need not be searched for garbage again and again.
    gc.set_threshold(NEW_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)
    # Treat SIGTERM as Ctrl-C, so that the stack unwinds and no partial file stays.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A class or file name may have characters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def _skip_last_collection() -> None:
    """Python's search for garbage as it exits is slow, and frees nothing that the system would not."""
    if "torch" not in sys.modules:  # Triton's bindings would warn of leaks
        gc.freeze()


def _keep_only_command(name: str) -> None:
    """Typer builds the options of every command before it runs one. Any other first word needs them all."""
    named = [info for info in app.registered_commands if info.callback and info.callback.__name__ == name]
    app.registered_commands = named or app.registered_commands
