"""Running a job on this machine: all of it, one share of it, or only its last step."""

from __future__ import annotations

import multiprocessing
import os
import random
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial

from tfseq.errors import DataError
from tfseq.preparing.work import Job
from tfseq.store.progress import LOG

_SECONDS_BETWEEN_LINES = 10

_job_of_worker: Job | None = None


def run_tasks(job: Job, processes: int, share: tuple[int, int] = (0, 1)) -> int:
    """Do the tasks that are missing, and return how many of the last rounds' those were.

    `share` is (i, n) for the i-th of n jobs that run side by side. Each does every n-th task of a
    last round. Of the shorter rounds before, it needs all results: it makes its own first, and then
    those that are still missing, so that it never has to wait for a job that may not have started.
    """
    index, count = share
    made = 0
    # A forked worker could hang on a lock that one of Arrow's threads held.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(processes, context, _start_worker, (job,)) if processes > 1 else None
    try:
        for number, this_round in enumerate(job.rounds()):
            tasks = this_round.tasks()
            missing = this_round.missing(tasks[index::count])
            if this_round.is_last:
                made += len(missing)
            else:
                others = [task for place, task in enumerate(tasks) if place % count != index]
                random.Random(index).shuffle(others)  # so that jobs seldom pick the same one
                missing += this_round.missing(others)
            if pool is not None and len(missing) > 1 and not this_round.is_quick:
                results = pool.map(partial(_run_in_worker, number), missing)
            else:
                results = map(partial(job.run, number), missing)
            _follow(results, this_round.name, len(missing))
    except BrokenProcessPool:
        raise ChildProcessError(
            "A worker process was killed, perhaps for lack of memory. Run the command again, with "
            "fewer --processes if so; it goes on where it stopped."
        ) from None
    finally:
        if pool is not None:
            pool.shutdown(cancel_futures=True)
    return made


def refuse_unfinished(job: Job) -> None:
    """Raise `DataError` unless all of the job's tasks are done."""
    for this_round in job.rounds():
        tasks = this_round.tasks()
        if missing := this_round.missing(tasks):
            first = f", first number {tasks.index(missing[0])}" if this_round.is_last else ""
            raise DataError(
                f"{len(missing)} of {len(tasks)} {this_round.name} are missing{first}, or were "
                "made from other files, hparams or flags. Let every --shard I/N end, or leave out "
                "--finish to make them now."
            )


def usable_cores() -> int:
    """Return the number of cores that this process may use, as a batch system has limited them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _follow(results: Iterator[None], name: str, count: int) -> None:
    """Wait for the results in order, so that an error is that of the first faulty task."""
    next_line_at = time.monotonic() + 1
    for done, _ in enumerate(results, 1):
        if time.monotonic() >= next_line_at:
            next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
            LOG.info("Made %s of %s %s", f"{done:,}", f"{count:,}", name)


def _start_worker(job: Job) -> None:
    global _job_of_worker
    _job_of_worker = job
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # only the parent reports Ctrl-C
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the processes fill the cores
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker whose parent is killed would otherwise wait for tasks for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_in_worker(round_number: int, task: object) -> None:
    assert _job_of_worker is not None
    _job_of_worker.run(round_number, task)
