"""The job that prepares a portable corpus: a shard for each slice, and then the manifest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from tfseq.arrays import offsets_of
from tfseq.builders.portable.finishing import finish_corpus
from tfseq.builders.portable.writing import Preparation, read_record, write_shard
from tfseq.builders.splits import PLACEHOLDER, read_split, split_names
from tfseq.corpus.columns import Source
from tfseq.corpus.join import Corpus
from tfseq.engine.splits import TRAIN, lack_classes
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.io.files import File
from tfseq.preparing.classes import ClassFinder
from tfseq.preparing.identity import digest, hparams_identity, loaded_identity
from tfseq.preparing.slices import Slice, even_ranges
from tfseq.preparing.slicing import SLICE_STORE, Slicer, default_slice_bytes
from tfseq.preparing.work import REQUESTS_AT_ONCE, Folder, Job, Round, Travelling
from tfseq.sources.scalars.labels import ClassSource, read_classes
from tfseq.store.manifest import SIDE_FOLDER, Json, Manifest, ShardRecord
from tfseq.warning_log import collecting, thread_pool, warn

WORK_FOLDER = "work"

# A shard, its notes, or what a killed task has left of either.
_SHARD_FILE = re.compile(r"shard-(\d+)\.(?:arrow|json)(\..*unfinished)?")
_BYTES_A_NUMBER = 4


class CorpusJob(Job):
    """Prepares the corpus that some hparams describe, or one for each split with files of its own.

    Args:
        hparams: A builder's, with its `type` and with paths that hold on every worker.
        output: The folder to write.
        shard_bytes: About how much input goes into a shard, or None for the default.
        force: Whether to replace a finished corpus that was made from something else.
    """

    def __init__(
        self, hparams: Json, output: Folder, shard_bytes: int | None = None, force: bool = False
    ) -> None:
        self._corpora: list[_OneCorpus] = []
        for own_hparams, folder in _corpora_of(hparams, output):
            corpus = _OneCorpus(own_hparams, folder, shard_bytes)
            if not self._corpora:
                corpus.refuse_lack_of_train()
            corpus.look_at_folder(force)
            self._corpora.append(corpus)

    def rounds(self) -> list[Round[Any]]:
        return [each for corpus in self._corpora for each in corpus.rounds()]

    def finish(self) -> Json:
        return {"corpora": [corpus.finish() for corpus in self._corpora]}


def _corpora_of(hparams: Json, output: Folder) -> Iterator[tuple[Json, Folder]]:
    """Yield each corpus's hparams and folder, train's first. All fractions are in train's."""
    if hparams.get("splits") is None or "builders" in hparams:
        if PLACEHOLDER in output.path:
            raise HParamsError(f"The output {output} has {PLACEHOLDER}, which needs 'splits'")
        yield hparams, output
        return
    chosen = split_names(hparams) if hparams.get("split") is None else [hparams["split"]]
    splits = [read_split(hparams | {"split": name}) for name in chosen]
    names = {TRAIN if split.fractions else split.name for split in splits if split}
    for name in sorted(names, key=lambda name: (name != TRAIN, name)):
        folder = Folder(output.path.replace(PLACEHOLDER, name))
        if len(names) > 1 and folder == output:
            folder = output.child(name)
        yield hparams | {"split": name}, folder


class _Whole(NamedTuple):
    """A corpus, the warnings of loading it, and a hash of what only loading shows of its files."""

    corpus: Corpus
    warnings: list[str]
    state: str


class _Datasets(Travelling):
    """A corpus's hparams, which each process checks and reads at most once."""

    def __init__(self, hparams: Json) -> None:
        self._hparams = hparams

    def preparation(self) -> Preparation:
        return self._preparation

    def sources(self) -> Sequence[Source]:
        return self._preparation.sources

    @cached_property
    def _preparation(self) -> Preparation:
        return Preparation(self._hparams)

    @cached_property
    def whole(self) -> _Whole:
        """The whole corpus, from the cache if it is there."""
        preparation = self._preparation
        with collecting(passes_on=False) as warnings:
            corpus = Corpus(preparation.sources, preparation.store, preparation.skips_mismatches)
        return _Whole(corpus, warnings, loaded_identity(corpus))


class _OneCorpus(Travelling):
    """The rounds of one corpus, and its finish."""

    def __init__(self, hparams: Json, folder: Folder, shard_bytes: int | None) -> None:
        self._datasets = datasets = _Datasets(hparams)
        self._folder = folder
        self._shard_bytes = shard_bytes
        self._split = hparams.get("split") or TRAIN
        work = folder.child(WORK_FOLDER)
        preparation = datasets.preparation()
        self._slicer = Slicer(datasets.sources, work, shard_bytes, preparation.skips_mismatches)
        of_hparams = hparams_identity(preparation.hparams.values, preparation.sources)
        self._identity = digest(of_hparams, self._slicer.identity, shard_bytes)
        self._earlier_files: set[str] = set()  # the side files of a corpus that is replaced
        self._required_tag: str | None = None  # the first shard's, if it must not be replaced
        self._classes = None
        if self._split == TRAIN and lack_classes(datasets.sources()):
            self._classes = ClassFinder(datasets.preparation, self._slicer, work, self._identity)

    def refuse_lack_of_train(self) -> None:
        """Only train may decide the classes."""
        if self._split != TRAIN and lack_classes(self._datasets.sources()):
            raise HParamsError(
                f"Split {quoted(self._split)} needs the 'classes_file' that train writes. Prepare "
                "train first, or all splits together."
            )

    def look_at_folder(self, force: bool) -> None:
        """A finished corpus may be in use, so it is not replaced by mistake."""
        try:
            manifest = Manifest.read(self._folder.path)
        except DataError:  # a damaged manifest is of no use to anyone, and is written again
            return
        self._earlier_files = set(manifest.files)
        if not force:
            self._required_tag = manifest.shards[0].tag
            self._refuse_other_corpus(self._identity)  # as far as that can be told already

    def rounds(self) -> list[Round[Any]]:
        shards = Round("shards", self._shard_tasks, self._has_shard, self._write, is_last=True)
        return [*self._slicer.rounds(), *(self._classes.rounds() if self._classes else ()), shards]

    def finish(self) -> Json:
        """Write the manifest, and remove what earlier runs have left that it does not list."""
        with thread_pool(REQUESTS_AT_ONCE) as pool:
            found = list(pool.map(self._record, self._slices))
        records = [record for record in found if record is not None]
        if len(records) < len(found):
            raise DataError(f"{self._folder}: shard {found.index(None)} is missing")
        manifest = finish_corpus(self._datasets.preparation(), self._folder.path, records)
        for message in manifest.warnings:
            warn(message)
        for name in self._folder.names():
            match = _SHARD_FILE.fullmatch(name)
            if match and (match[2] or int(match[1]) >= len(records)):
                self._folder.remove(name)
        for name in self._earlier_files - set(manifest.files):
            self._folder.child(SIDE_FOLDER).remove(name)
        return {
            "folder": str(self._folder),
            "examples": manifest.examples,
            "shards": len(records),
            "bytes": sum(record.bytes for record in records),
        }

    def _refuse_other_corpus(self, start_of_tag: str) -> None:
        if self._required_tag is not None and not self._required_tag.startswith(start_of_tag):
            raise FileExistsError(
                f"{self._folder} holds a corpus that was made from other files, hparams or flags; "
                "--force replaces it"
            )

    def _shard_tasks(self) -> list[Slice]:
        self._refuse_other_corpus(self._tag(self._slices[0]))
        return self._slices

    def _write(self, part: Slice) -> None:
        """The one function from a slice of the input to a shard."""
        preparation = self._datasets.preparation()
        examples = None
        if part.cuts is None:
            corpus, warnings, _ = self._datasets.whole
            examples = part.examples
        else:
            sources = self._slicer.sources_of(part)
            with collecting(passes_on=False) as warnings:
                corpus = Corpus(sources, SLICE_STORE, preparation.skips_mismatches)
            warnings = _without_file_pairing(warnings, sources)
            self._slicer.refuse_changes(part)
        folder, tag = self._folder.path, self._tag(part)
        write_shard(preparation, corpus, folder, part.number, examples, tag, warnings)

    def _has_shard(self, part: Slice) -> bool:
        return self._record(part) is not None

    def _record(self, part: Slice) -> ShardRecord | None:
        record = read_record(self._folder.path, part.number)
        return record if record is not None and record.tag == self._tag(part) else None

    def _tag(self, part: Slice) -> str:
        """Stands for all that the shard is made from."""
        listed_files = self._datasets.whole.state if part.cuts is None else None
        return f"{self._identity}-{digest(repr(part.examples), self._class_names, listed_files)}"

    @cached_property
    def _class_names(self) -> list[list[str]]:
        """These may not be known when the job is made, so they are no part of its identity."""
        sources = self._datasets.sources()
        files = [source.classes for source in sources if isinstance(source, ClassSource)]
        return [read_classes(file) for file in files if isinstance(file, File)]

    @cached_property
    def _slices(self) -> list[Slice]:
        """Slices of the files if there can be such, or else of the whole corpus once loaded."""
        if self._slicer.slices is not None:
            self._slicer.warn_of_input()
            return self._slicer.slices
        corpus = self._datasets.whole.corpus
        numbers = np.ones(corpus.size, np.int64)
        for column in corpus.columns.values():
            if column.lengths is not None:
                numbers += column.lengths.astype(np.int64) * column.step_size
        bytes_before = offsets_of(numbers) * _BYTES_A_NUMBER
        shard_bytes = self._shard_bytes or default_slice_bytes(int(bytes_before[-1]))
        ranges = even_ranges(np.arange(corpus.size + 1), bytes_before, shard_bytes)
        return [Slice(number, examples, None) for number, examples in enumerate(ranges)]


def _without_file_pairing(warnings: Sequence[str], sources: Sequence[Source]) -> list[str]:
    """Drop the warning that files do not pair up. Only the slicer sees all of each file."""
    openings = tuple(
        f"'{first.hparam}' and '{second.hparam}' are paired by position"
        for first, second in permutations(sources, 2)
    )
    return [message for message in warnings if not message.startswith(openings)]
