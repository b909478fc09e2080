"""Datasets of one class name an example, and the `classes_file` that gives the names their ids.

That file is a JSON object with `format`, `version` and `classes`. A name's id is its index in
`classes`.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import Column, ValueColumn
from tfseq.errors import DataError, MissingFileError, printable, quoted
from tfseq.io.files import File
from tfseq.io.writing import write_whole
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.tables.cells import Cells, Examples, is_empty, string_bytes, strings_of
from tfseq.sources.tables.origins import Arrays, StringSource
from tfseq.store.cache import Store

FORMAT = "tfseq classes"
VERSION = 1

# The cached arrays. They do not depend on the classes: each block lists the names that occur in it.
_NO_LABELS: Arrays = {
    "codes": np.zeros(0, np.int32),  # for each example, the index of its name in its block's list
    "name_bytes": np.zeros(0, np.uint8),
    "name_sizes": np.zeros(0, np.int64),
    "sizes": np.zeros(0, np.int64),  # for each block, how many examples and then how many names
}


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassSource(StringSource):
    """A dataset that has class names, which need the same ids in every split."""

    classes: list[str] | File  # a file that does not exist yet is written from the labels found
    saves_classes: bool = True  # if False, writing that file waits for `save_classes`

    @property
    def lacks_classes(self) -> bool:
        """True if its `classes_file` has yet to be written."""
        if not isinstance(self.classes, File):
            return False
        try:
            self.classes.stamp()
        except MissingFileError:
            return True
        return False

    @abstractmethod
    def save_classes(
        self, column: Column, is_train: Array, name_examples: Callable[[Array], list[str]]
    ) -> None:
        """Write a missing `classes_file` for a corpus of several splits. Train must have all."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelSource(ScalarSource, ClassSource):
    """A dataset of class names, which become ids."""

    lowercase: bool
    takes_new_classes: bool = False  # if True, a name that the `classes_file` lacks is added to it

    def load(self, store: Store) -> ValueColumn:
        entries = self.origin.open(store)
        arrays = self.origin.load_each(entries, ["labels"], _encode_block, _NO_LABELS)
        spellings, codes = _merge_blocks(arrays)
        names = [self._fold_case(name) for name in spellings]
        column = self._column(arrays, codes)
        classes = self._resolve_classes(arrays, names, codes)
        id_of_name = {self._fold_case(name): index for index, name in enumerate(classes)}
        id_of_name[""] = 0  # a null, whose example is left out
        ids = np.array([id_of_name.get(name, -1) for name in names], np.int32)[codes]
        if (is_unknown := ids < 0).any():
            example = int(is_unknown.argmax())
            hparam = f"'{self.hparam_path('classes')}'"
            where = self.classes if isinstance(self.classes, File) else hparam
            problem = f"the label {quoted(names[codes[example]])} is not among those of {where}"
            raise self.origin.error(arrays, example, f"{problem}: {quoted(classes, 200)}")
        return replace(column, values=ids, metadata={"class_names": classes})

    def save_classes(
        self, column: Column, is_train: Array, name_examples: Callable[[Array], list[str]]
    ) -> None:
        assert isinstance(column, ValueColumn)
        classes = column.metadata["class_names"]
        if not (self.lacks_classes and classes):
            return
        assert isinstance(self.classes, File)
        has_label = np.ones(column.size, bool)
        for is_rejected in column.rejected.values():
            has_label &= ~is_rejected
        is_unseen = has_label & ~np.isin(column.values, column.values[has_label & is_train])
        if is_unseen.any():
            first = np.flatnonzero(is_unseen)[:1]
            raise DataError(
                f"{printable(name_examples(first)[0])}: no example of train has the label "
                f"{quoted(classes[column.values[first[0]]])}. Set 'stratify_by' to "
                f"{quoted(self.name)}, or list all classes in '{self.hparam_path('classes')}'."
            )
        write_classes(self.classes, classes)

    def _fold_case(self, name: str) -> str:
        return name.lower() if self.lowercase else name

    def _saved_classes(self, file: File, names: list[str]) -> list[str]:
        """Read the file. New names go at its end, so that the others keep their ids."""
        classes = read_classes(file)
        new = set(names) - {"", *map(self._fold_case, classes)}
        if new and self.takes_new_classes:
            classes += sorted(new, key=numbers_first)
            write_classes(file, classes)
        return classes

    def _resolve_classes(self, arrays: Arrays, names: list[str], codes: Array) -> list[str]:
        """Return the listed or saved classes. Without either, save those in `names`."""
        if not isinstance(self.classes, File):
            return self.classes
        with suppress(MissingFileError):
            return self._saved_classes(self.classes, names)
        first_spellings: dict[str, str] = {}
        for code, name in enumerate(names):
            first = first_spellings.setdefault(name.lower(), name)
            if first != name:
                raise self.origin.error(
                    arrays,
                    int((codes == code).argmax()),
                    f"the labels {quoted(name)} and {quoted(first)} differ only in case. Set "
                    "'lowercase' if they are one class, or list 'classes' to keep them apart.",
                )
        classes = sorted(set(names) - {""}, key=numbers_first)
        if classes and self.saves_classes:
            write_classes(self.classes, classes)
        return classes


def read_classes(file: File) -> list[str]:
    """Return the names in a `classes_file`, in the order of their ids."""
    content = b"".join(file.chunks())
    try:
        saved = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _not_a_classes_file(file, printable(error)) from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise _not_a_classes_file(file, f"its 'format' is not '{FORMAT}'")
    if saved.get("version") != VERSION:
        found = quoted(saved.get("version"))
        raise DataError(f"{file}: has version {found}, and this tfseq reads version {VERSION}")
    if not are_class_names(saved.get("classes")):
        raise _not_a_classes_file(file, "its 'classes' are not a list of different names")
    return saved["classes"]


def write_classes(file: File, names: Sequence[str]) -> None:
    """Write a `classes_file` of names in the order of their ids."""
    saved = {"format": FORMAT, "version": VERSION, "classes": names}
    write_whole(file, (json.dumps(saved, indent=2, ensure_ascii=False) + "\n").encode())


def are_class_names(names: object) -> bool:
    """Return True for a list of at least one string, of which none is blank or repeated."""
    if not isinstance(names, list) or not names:
        return False
    are_filled = all(isinstance(name, str) and name.strip() for name in names)
    return are_filled and len(set(names)) == len(names)


def _not_a_classes_file(file: File, cause: str) -> DataError:
    return DataError(
        f"{file}: is no 'classes_file' as tfseq writes it ({cause}); names of your own go in "
        "the hparam 'classes'"
    )


def _encode_block(block: Examples) -> Arrays:
    """Return a block's part of each array in `_NO_LABELS`."""
    cells = Cells.of(block)
    names = pc.utf8_trim_whitespace(cells.values)
    if cells.is_null is None and (is_blank := is_empty(names)).any():
        raise cells.error(int(is_blank.argmax()), "the label is missing")
    encoded = names.dictionary_encode()
    name_bytes, name_sizes = string_bytes(encoded.dictionary)
    return {
        "codes": np.asarray(encoded.indices),
        "name_bytes": name_bytes,
        "name_sizes": name_sizes,
        "sizes": np.array([len(cells), len(name_sizes)], np.int64),
    }


def _merge_blocks(arrays: Arrays) -> tuple[list[str], Array]:
    """Return the different names of all blocks, and each example's index among them."""
    example_counts, name_counts = arrays["sizes"].reshape(-1, 2).T
    merged = strings_of(arrays["name_bytes"], arrays["name_sizes"]).dictionary_encode()
    block_starts = np.repeat(offsets_of(name_counts)[:-1], example_counts)
    return merged.dictionary.to_pylist(), np.asarray(merged.indices)[block_starts + arrays["codes"]]


def numbers_first(name: str) -> tuple[int, int, str]:
    """A sort key that orders whole numbers by value, and after them other names as strings."""
    return (0, len(name), name) if name.isascii() and name.isdigit() else (1, 0, name)
