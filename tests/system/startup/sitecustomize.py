"""Loaded through PYTHONPATH by each of the hundreds of processes that the system tests start.

With the default thresholds, cycle collection takes a quarter of a process's start-up and exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
