"""Finishing a portable corpus: what needs all of its shards, and last of all the manifest."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.builders.base import builder_of_manifest
from tfseq.builders.mixed import CORPUS_BUILDERS
from tfseq.builders.portable.writing import Preparation, describe_vocabulary
from tfseq.builders.splits import SPLIT_KEYS
from tfseq.builders.stored_datasets import DATASETS_FOLDER, write_dataset_files
from tfseq.corpus.portable import INDEX_FOLDER, PortableCorpus, layout
from tfseq.corpus.portable.facts import StoredFacts
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.splits import TRAIN
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File, is_url
from tfseq.io.writing import naming_write_errors, replacing
from tfseq.sources.text.source import TextSource
from tfseq.store.length_index import LengthIndex, write_index
from tfseq.store.manifest import (
    SIDE_FOLDER,
    Json,
    Manifest,
    ShardRecord,
    digest_of,
    file_in,
    full_path,
    shard_name,
)
from tfseq.store.shard_file import number_column, write_columns
from tfseq.store.shards import Shards

_MOST_WARNINGS = 20
_CLASSES_AT_ONCE = 1 << 16


def finish_corpus(
    preparation: Preparation, folder: str, records: Iterable[ShardRecord]
) -> Manifest:
    """Make a corpus of the shards that `write_shard` has put into `folder`, given in any order.

    Raises:
        DataError: A shard is missing or was made with other hparams, or a split is empty.
    """
    folder = full_path(folder)
    shards = _in_order(folder, records)
    summary = _Summary(folder)
    for record in shards:
        summary.add(record)
    manifest = Manifest(
        folder=folder,
        type=preparation.type,
        splits=_split_hparams(preparation),
        datasets=summary.entries,
        counts=summary.counts,
        columns=summary.columns,
        warnings=list(summary.warnings)[:_MOST_WARNINGS],
        files={},
        shards=shards,
    )
    if not manifest.examples:
        raise DataError(f"{preparation.sources[0]} has no example")
    # Beside the corpus, the files can be moved into place, and an index may be large.
    beside = None if is_url(folder) else folder
    with naming_write_errors(folder), tempfile.TemporaryDirectory(".unfinished", ".", beside) as at:
        staged = Path(at)
        write_dataset_files(manifest.datasets, preparation.sources, staged)
        for index, source in enumerate(preparation.sources):
            if isinstance(source, TextSource):
                summary.write_words(index, source, staged)
        _index(preparation, manifest, staged)
        if beside:  # a tokenizer would read what an earlier preparation has left in its folder
            shutil.rmtree(Path(folder, SIDE_FOLDER, DATASETS_FOLDER), ignore_errors=True)
        manifest.files.update(_put_in_place(staged, folder))
        _write_statistics(preparation, manifest, staged)
        manifest.files.update(_put_in_place(staged, folder))
    manifest.write()
    return manifest


def _in_order(folder: str, records: Iterable[ShardRecord]) -> list[ShardRecord]:
    by_number = {record.number: record for record in records}
    for number in range(max(by_number, default=0) + 1):
        if number not in by_number:
            raise DataError(f"{file_in(folder, shard_name(number))}: has not been prepared")
    return [by_number[number] for number in range(len(by_number))]


def _split_hparams(preparation: Preparation) -> Json:
    division, hparams = preparation.division, preparation.hparams
    if division is None:
        return {}
    shares = {
        name: division.fractions[name] for name in hparams["splits"] if name in division.fractions
    }
    return {
        "splits": shares,
        "split_by": hparams["split_by"],
        "stratify_by": hparams["stratify_by"],
    }


class _Summary:
    """Adds up the notes of the shards, which it reads one at a time."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.entries: list[Json] = []
        self.columns: dict[str, str] = {}
        self.warnings: dict[str, None] = {}
        self.counts: Json = {
            "examples": 0,
            "strays": 0,
            "unused_keys": {},
            "shards_with_faults": [],
        }
        self._first_entries = ""
        self._unknown_words: dict[str, _WordNumbers] = defaultdict(_WordNumbers)  # by dataset

    def add(self, record: ShardRecord) -> None:
        """Count the next shard."""
        notes = record.notes(self._folder)
        if record.number == 0:
            self._begin(notes)
        elif digest_of(notes["entries"]) != self._first_entries:
            raise DataError(
                f"{record.listed(self._folder).file}: differs from the first shard in its hparams, "
                "vocabulary, classes, sample rate or shapes. Set these in the hparams, and prepare "
                "the corpus again."
            )
        counts = self.counts
        counts["examples"] += record.examples
        counts["strays"] += notes["strays"]
        counts["unused_keys"] = _added(counts["unused_keys"], notes["unused"])
        counts["alike"] = [pair for pair in counts["alike"] if pair in notes["alike"]]
        if notes["mismatches"] or any(each["skipped"] for each in notes["datasets"].values()):
            counts["shards_with_faults"].append(record.number)
        self.columns |= notes["columns"]
        self.warnings |= dict.fromkeys(notes["warnings"])
        for entry in self.entries:
            self._add_dataset(entry, notes["datasets"][entry["name"]])

    def write_words(self, index: int, source: TextSource, folder: Path) -> None:
        """Write what a text's codes spell, and the codes of each shard's unknown words."""
        entry = self.entries[index]
        if entry["vocabulary"] != describe_vocabulary(source):
            raise DataError(
                f"{printable(source.vocab.filename)}: has changed since the shards were prepared"
            )
        unknown, numbers = self._unknown_words[source.name].numbered()
        spelt = _as_bytes(entry["layout"]["spellings"])
        words = pa.concat_arrays([source.vocab.words(), spelt, unknown]).view(pa.large_string())
        write_columns(File(str(folder / layout.words_file(index))), {"word": words})
        entry["vocabulary"]["unknown_words"] = list(map(len, numbers)) if len(unknown) else []
        if len(unknown):
            codes = number_column(np.concatenate(numbers) + np.int32(len(words) - len(unknown)))
            write_columns(File(str(folder / layout.codes_file(index))), {"code": codes})

    def _begin(self, notes: Json) -> None:
        self._first_entries = digest_of(notes["entries"])
        self.counts["alike"] = notes["alike"]
        for entry in notes["entries"]:
            metadata = notes["datasets"][entry["name"]]["metadata"]
            self.entries.append(entry | {"metadata": metadata, "rejected": [], "cut": []})

    def _add_dataset(self, entry: Json, notes: Json) -> None:
        for key in ("rejected", "cut"):
            entry[key] = list(dict.fromkeys([*entry[key], *notes[key]]))
        if notes["converted"]:
            metadata = entry["metadata"]
            metadata["converted"] = _added(metadata.get("converted", {}), notes["converted"])
        self._unknown_words[entry["name"]].add(notes["unknown_words"])


class _WordNumbers:
    """Numbers the words of all shards in the order in which they first come.

    Arrow does it, since a dict would take longer than several processes take for the shards.
    """

    def __init__(self) -> None:
        self._words = _as_bytes([])
        self._numbers: list[Array] = []
        self._waiting: list[pa.Array] = []

    def add(self, words: Sequence[str]) -> None:
        """Take the next shard's words."""
        self._waiting.append(_as_bytes(words))
        # Each numbering goes over the known words again, so it waits for several times as many.
        if sum(map(len, self._waiting)) > 4 * len(self._words):
            self.numbered()

    def numbered(self) -> tuple[pa.Array, list[Array]]:
        """Return the distinct words, and for each shard its words' places among them."""
        parts = [self._words, *self._waiting]
        encoded = pa.concat_arrays(parts).dictionary_encode()
        ends = np.cumsum([len(part) for part in parts])
        self._numbers += np.split(np.asarray(encoded.indices), ends[:-1])[1:]
        self._words, self._waiting = encoded.dictionary, []
        return self._words, self._numbers


def _as_bytes(words: Sequence[str]) -> pa.Array:
    return pa.array([word.encode(errors="surrogateescape") for word in words], pa.large_binary())


def _added(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return dict(Counter(first) + Counter(second))


def _index(preparation: Preparation, manifest: Manifest, folder: Path) -> None:
    """Write the index and any file of splits, and put what they count into the manifest."""
    shards = Shards(manifest)
    facts = StoredFacts(shards, _stratified(preparation, shards, folder))

    def facts_by_shard() -> Iterator[dict[str, Array]]:
        return map(facts.of_shard, range(len(shards)))

    (folder / INDEX_FOLDER).mkdir()
    write_index(folder / INDEX_FOLDER, facts_by_shard)
    index = LengthIndex.open(folder / INDEX_FOLDER, shards.size)
    names = list(preparation.division.fractions) if preparation.division else []
    sizes = _count_by(index, layout.SPLIT, lambda numbers: numbers)
    manifest.counts["splits"] = {name: sizes[number] for number, name in enumerate(names)}
    for name, size in manifest.counts["splits"].items():
        if not size:
            raise DataError(
                f"Split {quoted(name)} is empty: it gets none of {shards.size:,} examples. Raise "
                "its fraction, or group them otherwise."
            )
    for entry in manifest.datasets:
        if (steps := layout.column_name(layout.STEPS, entry["name"])) in facts.names:
            by_bits = _count_by(index, steps, lambda counts: np.frexp(counts)[1])
            parts = index.classes(_CLASSES_AT_ONCE)
            entry["most_steps"] = max(int(classes.facts[steps].max()) for classes in parts)
            entry["histogram"] = {f"below {1 << bits}": by_bits[bits] for bits in sorted(by_bits)}


def _count_by(index: LengthIndex, fact: str, bin_of: Callable[[Array], Array]) -> Counter[int]:
    """Count the examples by the bin of one of their facts."""
    totals: Counter[int] = Counter()
    for classes in index.classes(_CLASSES_AT_ONCE):
        bins = bin_of(classes.facts[fact])
        totals.update(
            {each: int(classes.counts[bins == each].sum()) for each in np.unique(bins).tolist()}
        )
    return totals


def _stratified(preparation: Preparation, shards: Shards, folder: Path) -> Array | None:
    """Return and write each example's split, if that depends on all other examples."""
    division = preparation.division
    if division is None or division.stratify_by is None:
        return None
    hashes = (
        np.asarray(shards.all_of(name)) for name in (layout.GROUP_HASHES, layout.CLASS_HASHES)
    )
    numbers = division.numbers(*hashes).astype(np.uint16)
    write_columns(File(str(folder / layout.SPLITS_FILE)), {layout.SPLIT: number_column(numbers)})
    return numbers


def _write_statistics(preparation: Preparation, manifest: Manifest, folder: Path) -> None:
    """Measure the features that the hparams normalise, so that no builder has to."""
    hparams = preparation.hparams
    is_train = hparams["split"] in (None, TRAIN)  # another split takes those of train
    if not (is_train and any(map(_asks_for_statistics, hparams["batch_transformations"]))):
        return
    names = [entry["hparam"].partition("[")[0] for entry in manifest.datasets]
    given = {key: value for key, value in hparams.values.items() if key not in names}
    given |= {"corpus": manifest.folder, "training": True, "shard_window": len(manifest.shards)}
    given |= dict.fromkeys(SPLIT_KEYS)
    engine = builder_of_manifest(CORPUS_BUILDERS[manifest.type], given, manifest).route
    assert isinstance(engine, CorpusEngine)
    assert isinstance(engine.corpus, PortableCorpus)
    for name, arrays in engine.corpus.measured.items():
        (folder / name).write_text(json.dumps({key: each.tolist() for key, each in arrays.items()}))


def _asks_for_statistics(transformation: object) -> bool:
    kwargs = transformation.get("kwargs") if isinstance(transformation, dict) else None
    return isinstance(kwargs, dict) and bool(kwargs.get("statistics"))


def _put_in_place(staged: Path, folder: str) -> dict[str, Json]:
    """Move or upload the staged files, and return the manifest's entry of each."""
    files = {}
    for path in sorted(each for each in staged.rglob("*") if each.is_file()):
        name, digest = path.relative_to(staged).as_posix(), hashlib.sha256()
        for chunk in File(str(path)).chunks():
            digest.update(chunk)
        files[name] = {"bytes": path.stat().st_size, "sha256": digest.hexdigest()}
        target = file_in(folder, f"{SIDE_FOLDER}/{name}")
        if is_url(folder):
            with replacing(target) as out:
                for chunk in File(str(path)).chunks():
                    out.write(chunk)
            path.unlink()
        else:
            Path(target.path).parent.mkdir(parents=True, exist_ok=True)
            path.replace(target.path)
    return files
