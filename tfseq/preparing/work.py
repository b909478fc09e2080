"""A job as rounds of tasks, and the folder through which tasks hand on their results.

Tasks never talk to each other. Each is a pure function of the input and of earlier rounds' results,
and leaves one result, which appears whole or not at all. So tasks can run in any order, anywhere,
and twice, and whoever runs them needs no more than a loop over the rounds.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import pyarrow as pa
import pyarrow.fs

from tfseq.errors import DataError, MissingFileError, printable
from tfseq.io.files import CutShortError, File, absolute_path, is_url
from tfseq.io.urls import locate_url
from tfseq.io.writing import write_whole
from tfseq.store.manifest import file_in
from tfseq.warning_log import collecting, thread_pool

Task = TypeVar("Task")

REQUESTS_AT_ONCE = 16  # to a remote folder


@dataclass(frozen=True)
class Round(Generic[Task]):
    """Tasks that can run at the same time, once all earlier rounds are done.

    Attributes:
        name: What messages call the tasks, such as "shards".
        tasks: Returns all tasks, in the same order on every machine. Each can be pickled.
        is_done: Whether a task's result is there.
        run: Does one task, and stores its result.
        is_last: True if no later round needs the results, but only `Job.finish`.
        is_quick: True if all tasks together take less time than starting a process.
    """

    name: str
    tasks: Callable[[], Sequence[Task]]
    is_done: Callable[[Task], bool]
    run: Callable[[Task], None]
    is_last: bool = False
    is_quick: bool = False

    def missing(self, tasks: Sequence[Task]) -> list[Task]:
        """Return those of the tasks that are not done."""
        with thread_pool(REQUESTS_AT_ONCE) as pool:
            are_done = list(pool.map(self.is_done, tasks))
        return [task for task, is_done in zip(tasks, are_done, strict=True) if not is_done]


class Travelling:
    """An object that is pickled without its cached properties, which each process makes again."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


class Job(ABC):
    """Some rounds, and a step that puts their results together. A job can be pickled."""

    @abstractmethod
    def rounds(self) -> list[Round[Any]]:
        """Return the rounds in order. They are the same for every copy of the job."""

    @abstractmethod
    def finish(self) -> dict[str, Any]:
        """Write the outcome, and return a summary as JSON. This too can be repeated."""

    def run(self, round_number: int, task: object) -> None:
        """Do a task, unless someone else has done it in the meantime."""
        # Warnings of the hparams were given when the job was made. Tasks store their own.
        with collecting(passes_on=False):
            this_round = self.rounds()[round_number]
            try:
                if not this_round.is_done(task):
                    this_round.run(task)
            except CutShortError as error:  # its class cannot be sent to another process
                raise DataError(str(error)) from error


@dataclass(frozen=True)
class Folder:
    """A local or remote folder that all workers can reach."""

    path: str

    @classmethod
    def named(cls, path: str | os.PathLike[str]) -> Folder:
        """Return the folder at `path`, which then holds from any working folder."""
        name = os.path.expanduser(path)
        if os.path.isfile(name):
            raise NotADirectoryError(f"{printable(name)} is a file, but a folder is needed")
        return cls(name if is_url(name) else absolute_path(name))

    def __str__(self) -> str:
        return printable(self.path)

    def child(self, name: str) -> Folder:
        """Return a folder in this one."""
        return Folder(self.file(name).path)

    def file(self, name: str) -> File:
        """Return a file in this folder."""
        return file_in(self.path, name)

    def has(self, name: str) -> bool:
        """True if the file exists."""
        try:
            self.file(name).stamp()
        except MissingFileError:
            return False
        return True

    def names(self) -> list[str]:
        """Return the names of the files that lie directly in the folder."""
        file_system, path = self._located()
        infos = file_system.get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True))
        return [info.base_name for info in infos if info.is_file]

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""
        file_system, path = self._located()
        with suppress(FileNotFoundError):
            file_system.delete_file(f"{path.rstrip('/')}/{name}")

    def write_table(self, name: str, table: pa.Table) -> None:
        """Store a task's result."""
        content = pa.BufferOutputStream()
        with pa.ipc.new_file(content, table.schema) as writer:
            writer.write_table(table)
        write_whole(self.file(name), content.getvalue())

    def read_table(self, name: str) -> pa.Table:
        """Return what `write_table` has stored."""
        file = self.file(name)
        try:
            table = pa.ipc.open_file(b"".join(file.chunks())).read_all()
            table.validate(full=True)
        except DataError:
            raise
        except (pa.ArrowException, OSError) as error:
            problem = f"is damaged ({printable(error)}); delete it, and run the command again"
            raise DataError(f"{file}: {problem}") from None
        return table

    def read_tables(self, names: Sequence[str]) -> list[pa.Table]:
        """Return many small results."""
        with thread_pool(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(self.read_table, names))

    def _located(self) -> tuple[pyarrow.fs.FileSystem, str]:
        if is_url(self.path):
            return locate_url(self.path)
        return pyarrow.fs.LocalFileSystem(), self.path
