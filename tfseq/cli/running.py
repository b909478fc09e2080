"""The flags that say where a job runs: on local processes, as one of several shares, or on Beam."""

import argparse

from tfseq.cli.common import Json
from tfseq.preparing import local
from tfseq.preparing.work import Job

_FLAGS = ("processes", "shard", "finish", "beam", "shard_mb")


def add_arguments(parser: argparse.ArgumentParser, title: str) -> argparse._ArgumentGroup:
    """Add the arguments that `run` and `shard_bytes` read, and return their group."""
    group = parser.add_argument_group(title)
    group.add_argument(
        "--processes", type=positive_count, metavar="N", help="default: one for each core"
    )
    group.add_argument(
        "--shard-mb",
        type=megabytes,
        metavar="MB",
        help="input for each task (default: a 64th, from 8 to 256)",
    )
    ways = group.add_mutually_exclusive_group()
    ways.add_argument(
        "--shard", type=share, metavar="I/N", help="do share I of N, counted from 0; then --finish"
    )
    ways.add_argument(
        "--finish", action="store_true", default=None, help="put the N shares together"
    )
    ways.add_argument(
        "--beam",
        nargs=argparse.REMAINDER,
        help="run on Apache Beam; all further flags are Beam's own",
    )
    return group


def given_flags(arguments: argparse.Namespace) -> list[str]:
    """Return those of these flags that the user has given."""
    names = [name for name in _FLAGS if getattr(arguments, name) is not None]
    return [f"--{name.replace('_', '-')}" for name in names]


def shard_bytes(arguments: argparse.Namespace) -> int | None:
    """Return the size of a slice, if one is asked for."""
    return None if arguments.shard_mb is None else max(round(arguments.shard_mb * 2**20), 1)


def run(job: Job, arguments: argparse.Namespace) -> Json:
    """Run the job as the flags say. `made` counts its main tasks that were done here and now."""
    made: int | None = 0
    if arguments.beam is not None:
        if arguments.processes is not None:
            raise ValueError("--processes is not for --beam, whose own flags set the workers")
        from tfseq.beam import run_tasks

        run_tasks(job, arguments.beam)
        made = None
    elif not arguments.finish:
        processes = arguments.processes or local.usable_cores()
        made = local.run_tasks(job, processes, arguments.shard or (0, 1))
    if arguments.shard is not None:
        return {"made": made, "finished": False}
    if arguments.finish or arguments.beam is not None:
        local.refuse_unfinished(job)
    return job.finish() | {"made": made, "finished": True}


# argparse's errors show the names of these functions.


def positive_count(text: str) -> int:
    """Parse a whole number of at least 1."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def megabytes(text: str) -> float:
    """Parse a size above 0."""
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def share(text: str) -> tuple[int, int]:
    """Parse I/N."""
    index, count = map(int, text.split("/"))
    if not 0 <= index < count:
        raise argparse.ArgumentTypeError(f"I must be from 0 to N - 1, not {index} of {count}")
    return index, count
