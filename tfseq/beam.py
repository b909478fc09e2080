"""Preparing a portable corpus on Apache Beam. This module needs the extra `beam`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tfseq.builders.hparams_files import anchor_paths, load_hparams, naming_file
from tfseq.errors import DataError, import_extra, quoted
from tfseq.hparams.container import HParamsLike
from tfseq.hparams.section import is_integer
from tfseq.io.files import PathLike
from tfseq.preparing.corpus import CorpusJob
from tfseq.preparing.work import Folder, Job

import_extra("apache_beam", "beam")

import apache_beam as beam  # noqa: E402
from apache_beam.options.pipeline_options import PipelineOptions  # noqa: E402

__all__ = ["PrepareCorpus"]

# A worker's error comes back only as the text of its traceback.
_DATA_ERROR = re.compile(r"(?m)^tfseq\.errors\.\w+: (.*?)(?: \[while running .*)?$")


class PrepareCorpus(beam.PTransform):  # type: ignore[misc]
    """Writes the corpus that `tfseq prepare HPARAMS --output DIR` writes, on Beam's workers.

    Apply it to a pipeline, or to a collection that has to be complete first. It gives one element,
    when the manifest has been written: a dict whose `corpora` lists each corpus's `folder`,
    `examples`, `shards` and `bytes`. The files must exist when it is made, and all workers must
    reach them and `output` by the same paths.

    Args:
        hparams: As for `tfseq.build`: a dict with a `type`, or a YAML or JSON file.
        output: The folder to write, as a path or a URL. Shards that it has already are kept.
        shard_bytes: About how much input goes into a shard. By default, a 64th of it, but from 8 to
            256 MB.
        force: Whether to replace a finished corpus that was made from other files or hparams.
        allow_code: Whether to import the functions that a file of hparams names.

    Raises:
        HParamsError: The hparams are invalid, or describe what a portable corpus cannot hold.
        DataError: A file is missing.
        FileExistsError: `output` holds another corpus, and `force` is false.

    Example:
        >>> import apache_beam as beam
        >>> from tfseq.beam import PrepareCorpus
        >>> pipeline = beam.Pipeline()
        >>> summary = pipeline | PrepareCorpus("hparams/translation.yaml", "corpus")
    """

    def __init__(
        self,
        hparams: HParamsLike | PathLike,
        output: PathLike,
        *,
        shard_bytes: int | None = None,
        force: bool = False,
        allow_code: bool = False,
    ) -> None:
        super().__init__()
        if shard_bytes is not None and not is_integer(shard_bytes, 1):
            raise ValueError(f"shard_bytes must be None or at least 1, not {quoted(shard_bytes)}")
        values = load_hparams(hparams, allow_code)
        anchor_paths(values, os.getcwd())
        with naming_file(hparams):
            self._job = CorpusJob(values, Folder.named(output), shard_bytes, force)

    def expand(self, before: beam.Pipeline | beam.PCollection) -> beam.PCollection:
        """Beam calls this to build the steps."""
        return _steps(before, self._job) | "Finish" >> beam.Map(_finish, self._job)


def run_tasks(job: Job, options: Sequence[str]) -> None:
    """Do all of a job's tasks in a pipeline with these flags, and wait for it to end."""
    try:
        with beam.Pipeline(options=PipelineOptions(list(options))) as pipeline:
            _steps(pipeline, job)
    except Exception as error:  # each runner has a class of its own
        if messages := _DATA_ERROR.findall(str(error)):
            raise DataError(messages[-1]) from error
        raise


def _steps(before: beam.Pipeline | beam.PCollection, job: Job) -> beam.PCollection:
    """Return a collection that gets its one element once all rounds are done."""
    if isinstance(before, beam.PCollection):
        ready = before | "Wait" >> beam.combiners.Count.Globally()
    else:
        ready = before | "Begin" >> beam.Create([0])
    for number, this_round in enumerate(job.rounds()):
        label = f"{number + 1}. {this_round.name.capitalize()}"
        ready = (
            ready
            | f"{label}: list" >> beam.FlatMap(_missing_tasks, job, number)
            # Without this, the worker that lists the tasks would do them all.
            | f"{label}: deal out" >> beam.Reshuffle()
            | f"{label}: make" >> beam.Map(_run, job, number)
            # A count is known only after the last task, and there is one even of no tasks.
            | f"{label}: wait" >> beam.combiners.Count.Globally()
        )
    return ready


def _missing_tasks(_: int, job: Job, round_number: int) -> Iterator[Any]:
    this_round = job.rounds()[round_number]
    yield from this_round.missing(this_round.tasks())


def _run(task: Any, job: Job, round_number: int) -> int:
    job.run(round_number, task)
    return 1


def _finish(_: int, job: Job) -> dict[str, Any]:
    return job.finish()
