"""Download a checkpoint from the Hugging Face hub, with timeouts that hold on any network.

The hub's client runs in a child process, which is this file run as a script: the client's retries
and name resolution cannot be interrupted in a thread.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO, Any

#: For the hub's first response. Later ones have the client's HF_HUB_DOWNLOAD_TIMEOUT.
CONNECT_TIMEOUT_SECONDS = 6.0
_START_TIMEOUT_SECONDS = 60.0
#: The client retries without limit if each attempt receives data, even if it cannot resume.
_MAX_RESTARTS = 1
_STARTED = "started"
_CHILD_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Plain HTTPS reports progress often enough to tell a slow transfer from a stalled one.
    "HF_HUB_DISABLE_XET": "1",
}


class DownloadError(Exception):
    """The message is the reason, as a clause."""


def download_files(
    repository: str, filenames: Sequence[str], progress: Callable[[float], None]
) -> None:
    """Download ``filenames`` to the hub's cache. ``progress`` follows the last of them."""
    from huggingface_hub import constants

    with subprocess.Popen(
        [sys.executable, "-P", __file__, repository, *filenames],
        env=os.environ | _CHILD_ENVIRONMENT | {"HF_HUB_CACHE": constants.HF_HUB_CACHE},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as child:
        lines = SimpleQueue[str]()
        Thread(target=_forward_lines, args=(child.stdout, lines), daemon=True).start()
        try:
            _monitor_progress(lines, progress, constants.HF_HUB_DOWNLOAD_TIMEOUT)
            if child.wait():
                raise DownloadError(f"the download ended with exit status {child.returncode}")
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.5)
            child.kill()


def _forward_lines(stream: IO[str], lines: SimpleQueue[str]) -> None:
    with suppress(ValueError):  # The stream was closed.
        for line in stream:
            lines.put(line.strip())
    lines.put("")


def _monitor_progress(
    lines: SimpleQueue[str], progress: Callable[[float], None], stall_timeout: float
) -> None:
    timeout, previous_fraction, restart_count = _START_TIMEOUT_SECONDS, 0.0, 0
    try:
        while line := lines.get(timeout=timeout):
            if line == _STARTED:
                timeout = CONNECT_TIMEOUT_SECONDS
            elif line[0].isdigit():
                timeout, fraction = stall_timeout, float(line)
                restart_count += fraction < previous_fraction
                if restart_count > _MAX_RESTARTS:
                    raise DownloadError("the download was interrupted repeatedly and cannot resume")
                progress(previous_fraction := fraction)
            else:
                raise DownloadError(f"the download from the model hub failed ({line})")
    except Empty:
        raise DownloadError(f"the model hub sent nothing for {timeout:g} seconds") from None


def _run_client(repository: str, *filenames: str) -> None:
    """Print ``_STARTED``, then fractions done, and on failure the name of the exception."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from tqdm import tqdm

    class ProgressPrinter(tqdm):
        def update(self, n: Any = 1) -> None:
            self.n += n
            print(min(1, self.n / (self.total or 1e12)), flush=True)

    # Unwinding deletes the partial file.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    constants.DOWNLOAD_CHUNK_SIZE = 2**17
    print(_STARTED, flush=True)
    try:
        # Unlike a download, this request is not retried.
        get_hf_file_metadata(hf_hub_url(repository, filenames[0]))
        print(0, flush=True)
        for filename in filenames:
            printer: Any = ProgressPrinter if filename == filenames[-1] else None
            # A file that is already cached has failed verification.
            hf_hub_download(repository, filename, force_download=True, tqdm_class=printer)
    except Exception as error:  # The client passes on its HTTP library's errors too.
        print(type(error).__name__, flush=True)


if __name__ == "__main__":
    _run_client(*sys.argv[1:])
