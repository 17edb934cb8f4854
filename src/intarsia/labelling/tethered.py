"""The `intarsia` command, in a process that stops if the one that started it is killed.

Run it as `python -m intarsia.labelling.tethered PARENT_PID ARGUMENTS`.
"""

import runpy
import signal
import sys
import threading
from contextlib import suppress

import psutil


def _stop_after(parent_pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent_pid).wait()
    signal.raise_signal(signal.SIGTERM)  # a training then saves itself


if __name__ == "__main__":
    threading.Thread(target=_stop_after, args=(int(sys.argv.pop(1)),), daemon=True).start()
    runpy.run_module("intarsia", run_name="__main__", alter_sys=True)
