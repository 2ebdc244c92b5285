"""Keeps long work out of the way of steps."""

import contextlib
import os
import sys
import time


def put_behind_steps(task_id: int, niceness: int = 10) -> None:
    """The id is a process's or, on Linux, a thread's. Only a privileged process could undo this."""
    with contextlib.suppress(ProcessLookupError):
        os.setpriority(os.PRIO_PROCESS, task_id, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
        if sys.platform == "linux" and len(cores := sorted(os.sched_getaffinity(0))) > 1:
            # A step that wakes may wait out the time slice of even a nice process, so one core is kept free.
            os.sched_setaffinity(task_id, cores[1:])


def thread_seconds(thread_id: int) -> float:
    """The processor time of a live thread of this process, on Linux, by the clock id of `pthread_getcpuclockid`."""
    return time.clock_gettime(~thread_id << 3 | 6)
