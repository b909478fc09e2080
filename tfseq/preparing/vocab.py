"""The job that counts the words of each slice, and then writes the vocabularies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from tfseq.arrays import Array
from tfseq.builders.base import sources_of
from tfseq.builders.defaults import top_level_section
from tfseq.builders.mixed import CORPUS_BUILDERS
from tfseq.builders.splits import read_split
from tfseq.builders.train_data import train_hparams, train_masks, without_vocabs
from tfseq.builders.vocab_building import VocabOptions, VocabText, VocabWriter, write_vocab
from tfseq.builders.vocab_corpora import VocabCorpus, vocab_corpora, vocab_needs
from tfseq.corpus.columns import Source
from tfseq.corpus.join import Corpus
from tfseq.engine.splits import TRAIN, Division
from tfseq.hparams.container import merge
from tfseq.hparams.section import Section
from tfseq.preparing.classes import not_saving_classes
from tfseq.preparing.identity import digest, division_identity
from tfseq.preparing.slices import Cut, Slice, cut_origin
from tfseq.preparing.slicing import SLICE_STORE, Slicer
from tfseq.preparing.work import Folder, Job, Round, Travelling
from tfseq.sources.text.composed import JoinedText
from tfseq.store.manifest import Json

_WHOLE = Slice(0, range(0), None)  # the one task of datasets that cannot be cut


class VocabJob(Job):
    """Writes each vocabulary that a builder's hparams name, as `build_vocab` does.

    A SentencePiece model cannot be made in parts, so `finish` trains it.

    Args:
        hparams: A builder's, with its `type` and with paths that hold on every worker.
        options: Those of `build_vocab`.
        folder: Where the counts are kept.
        slice_bytes: About how much input a task counts, or None for the default.
    """

    def __init__(
        self, hparams: Json, options: VocabOptions, folder: Folder, slice_bytes: int | None = None
    ) -> None:
        self._hparams = hparams
        self._options = options
        self._counters: list[_Counter] = []
        writers = self._writers()  # this checks the hparams
        own = train_hparams(hparams)
        members = own.get("builders", [own])
        for index, member in enumerate(members):
            prefix = f"builders[{index}]." if "builders" in own else ""
            needs = [
                (output, hparam.removeprefix(prefix), dataset)
                for output, hparam, dataset in vocab_needs(hparams)
                if hparam.startswith(prefix) and writers[output].lists_words
            ]
            split = read_split(member)
            # Only fractions need the datasets aligned, to see which examples are train's.
            groups = [needs] if split and split.fractions else [[need] for need in needs]
            for group in filter(None, groups):
                texts = _Texts(member, group, options)
                self._counters.append(_Counter(texts, folder, slice_bytes))

    def rounds(self) -> list[Round[Any]]:
        return [each for counter in self._counters for each in counter.rounds()]

    def finish(self) -> Json:
        sizes = {}
        for output, writer in self._writers().items():
            if writer.lists_words:
                counts = (table for each in self._counters for table in each.counts(output))
                sizes[output] = writer.write(counts).size
            else:
                sizes[output] = write_vocab(self._corpora[output], self._options).size
        return {"sizes": sizes}

    @cached_property
    def _corpora(self) -> dict[str, list[VocabCorpus]]:
        return vocab_corpora(self._hparams)

    def _writers(self) -> dict[str, VocabWriter]:
        corpora: dict[str, list[VocabCorpus]] = {}
        for output, _, dataset in vocab_needs(self._hparams):
            corpora.setdefault(output, []).append(VocabCorpus(dataset))
        return {output: VocabWriter(each, self._options) for output, each in corpora.items()}


class _Texts(Travelling):
    """Texts of one corpus that are counted together. `needs` are as `vocab_needs` gives them."""

    def __init__(
        self, hparams: Json, needs: Sequence[tuple[str, str, Json]], options: VocabOptions
    ) -> None:
        self._hparams = hparams
        self._needs = needs
        self._options = options
        self.outputs = [output for output, _, _ in needs]
        self.paths = [hparam for _, hparam, _ in needs]

    def sources(self) -> Sequence[Source]:
        """Return the datasets that have to be sliced alike."""
        _, sources, division = self._checked
        return [each for each in sources if division or each.hparam in self.paths]

    def identity(self) -> str:
        """Return a hash of what the counts depend on, besides the files."""
        hparams, _, division = self._checked
        texts = [writer.texts[0] for writer in self._writers]
        recipes = [(text.origin.recipe, text.splitting.recipe) for text in texts]
        dividing = division_identity(hparams.values if division else {}, self.sources())
        return digest(self.paths, recipes, dividing)

    @property
    def is_stratified(self) -> bool:
        """True if an example's split depends on all other examples."""
        _, _, division = self._checked
        return division is not None and division.stratify_by is not None

    @property
    def skips_mismatches(self) -> bool:
        """True if the hparam `on_mismatch` is "skip"."""
        hparams, _, _ = self._checked
        return hparams.choice("on_mismatch", ("error", "skip")) == "skip"

    def count_whole(self) -> Iterator[pa.Table]:
        """Yield each text's word counts."""
        masks = train_masks(self._hparams)
        for path, writer in zip(self.paths, self._writers, strict=True):
            yield replace(writer.texts[0], is_counted=masks.get(path)).word_counts(writer.store)

    def count_slice(self, sources: Sequence[Source], cuts: Sequence[Cut]) -> Iterator[pa.Table]:
        """Yield each text's word counts in one slice, given the sources that read it."""
        is_train = self._is_train(sources)
        cut_of = {source.hparam: cut for source, cut in zip(sources, cuts, strict=True)}
        for path, writer in zip(self.paths, self._writers, strict=True):
            text = _cut_text(writer.texts[0], cut_of[path])
            yield replace(text, is_counted=is_train).word_counts(SLICE_STORE)

    def _is_train(self, sources: Sequence[Source]) -> Array | None:
        _, _, division = self._checked
        if division is None:
            return None
        corpus = Corpus(not_saving_classes(sources), SLICE_STORE, self.skips_mismatches)
        numbers = division.numbers(*division.hashes(corpus, SLICE_STORE))
        return numbers == list(division.fractions).index(TRAIN)

    @cached_property
    def _writers(self) -> list[VocabWriter]:
        return [VocabWriter([VocabCorpus(dataset)], self._options) for _, _, dataset in self._needs]

    @cached_property
    def _checked(self) -> tuple[Section, Sequence[Source], Division | None]:
        """The builder's hparams, its sources with stand-in vocabularies, and its splits."""
        with without_vocabs(self._hparams) as given:
            name = Section({"type": given.pop("type", None)}).choice("type", CORPUS_BUILDERS)
            sources = sources_of(CORPUS_BUILDERS[name], given)
        hparams = top_level_section(merge(given, CORPUS_BUILDERS[name].default_hparams()))
        split = read_split(self._hparams)
        if split is None or not split.fractions:
            return hparams, sources, None
        return hparams, sources, Division.read(hparams, split.fractions, sources)


def _cut_text(text: VocabText, cut: Cut) -> VocabText:
    origin = text.origin
    if isinstance(origin, JoinedText):
        joined = replace(origin, files=cut.files, parts=cut_origin(origin.parts, cut))
        return replace(text, origin=joined)
    return replace(text, origin=cut_origin(origin, cut))


class _Counter:
    """The rounds that count some texts. A task stores a table for each."""

    def __init__(self, texts: _Texts, folder: Folder, slice_bytes: int | None) -> None:
        self._texts = texts
        self._folder = folder
        self._slicer = Slicer(texts.sources, folder, slice_bytes, texts.skips_mismatches)
        self._identity = digest(texts.identity(), self._slicer.identity)

    def rounds(self) -> list[Round[Any]]:
        counts = Round("word counts", self._slices, self._is_counted, self._count, is_last=True)
        return [counts] if self._texts.is_stratified else [*self._slicer.rounds(), counts]

    def counts(self, output: str) -> Iterator[pa.Table]:
        """Yield the stored counts that belong to one vocabulary."""
        for part in self._slices():
            for name, own_output in zip(self._names(part), self._texts.outputs, strict=True):
                if own_output == output:
                    yield self._folder.read_table(name)

    def _slices(self) -> list[Slice]:
        return [_WHOLE] if self._texts.is_stratified else self._slicer.slices or [_WHOLE]

    def _names(self, part: Slice) -> list[str]:
        place = (repr(part.examples), part.cuts is None)
        return [f"words-{digest(self._identity, path, place)}.arrow" for path in self._texts.paths]

    def _is_counted(self, part: Slice) -> bool:
        return all(map(self._folder.has, self._names(part)))

    def _count(self, part: Slice) -> None:
        if part.cuts is None:
            tables = list(self._texts.count_whole())
        else:
            tables = list(self._texts.count_slice(self._slicer.sources_of(part), part.cuts))
        self._slicer.refuse_changes(part)
        for name, table in zip(self._names(part), tables, strict=True):
            self._folder.write_table(name, table)
