"""Run a command as a child that never outlives its parent, even after ``kill -9``."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

LOWEST_PRIORITY = 19


def spawn_command(*arguments: str) -> subprocess.Popen[bytes]:
    """Start ``patchlens ARGUMENTS``."""
    # -P keeps the working directory off sys.path, where an unrelated tasks.py would shadow ours.
    command = [sys.executable, "-P", "-m", __spec__.name, str(os.getpid()), *arguments]
    # In a process group of its own, Ctrl-C cannot reach a child that is still starting.
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)


def lower_priority(increment: int) -> None:
    """Add ``increment`` to this process's nice value, or do the equivalent on Windows."""
    process = psutil.Process()
    if sys.platform == "win32":
        is_lowest = increment >= LOWEST_PRIORITY
        process.nice(
            psutil.IDLE_PRIORITY_CLASS if is_lowest else psutil.BELOW_NORMAL_PRIORITY_CLASS
        )
        return
    process.nice(min(LOWEST_PRIORITY, process.nice() + increment))
    # Linux compares nice values only within a session. A session of its own has a separate value.
    if sys.platform == "linux" and os.getsid(0) == process.pid:
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(increment))


def _wait_for_parent_exit(parent_id: int) -> None:
    try:
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    finally:
        os._exit(1)


if __name__ == "__main__":
    # On Windows, Ctrl-C reaches every process in the console. The parent arranges the stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_wait_for_parent_exit, args=(int(sys.argv[1]),), daemon=True).start()
    from webapp.cli import main

    sys.exit(main(sys.argv[2:]))
