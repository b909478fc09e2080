"""The file that maps class names to ids: JSON, in which a name's id is its place in `classes`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import ValueColumn
from tfseq.errors import DataError, MissingFileError, printable, quoted
from tfseq.io.files import File
from tfseq.io.writing import write_whole
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.tables.cells import Cells, Examples, is_empty, string_bytes, strings_of
from tfseq.sources.tables.origins import Arrays
from tfseq.store.cache import Store

FORMAT, VERSION = "tfseq classes", 1


def read_classes(file: File) -> list[str]:
    """The names by id."""
    content = b"".join(file.chunks())
    try:
        saved = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _not_classes(file, printable(error)) from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise _not_classes(file, f"its 'format' is not '{FORMAT}'")
    if saved.get("version") != VERSION:
        found = quoted(saved.get("version"))
        raise DataError(f"{file}: has version {found}, and this tfseq reads version {VERSION}")
    if not are_class_names(saved.get("classes")):
        raise _not_classes(file, "its 'classes' are not a list of different names")
    return saved["classes"]


def write_classes(file: File, names: Sequence[str]) -> None:
    """Save names by id."""
    saved = {"format": FORMAT, "version": VERSION, "classes": names}
    write_whole(file, (json.dumps(saved, indent=2, ensure_ascii=False) + "\n").encode())


def are_class_names(names: Any) -> bool:
    """Whether this is a list of strings, none of them blank or given twice."""
    is_list = isinstance(names, list) and all(isinstance(n, str) and n.strip() for n in names)
    return is_list and 0 < len(set(names)) == len(names)


def _not_classes(file: File, cause: str) -> DataError:
    return DataError(
        f"{file}: is no 'classes_file' as tfseq writes it ({cause}); names of your own go in "
        "the hparam 'classes'"
    )


# Each block has a dictionary of its own. `sizes` holds its examples, then its names.
_EMPTY: Arrays = {
    "codes": np.zeros(0, np.int32),
    "name_bytes": np.zeros(0, np.uint8),
    "name_sizes": np.zeros(0, np.int64),
    "sizes": np.zeros(0, np.int64),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelSource(ScalarSource):
    """Names that become ids by `classes`: a list, or a file that is written if it is absent."""

    classes: list[str] | File
    lowercase: bool

    def load(self, store: Store) -> ValueColumn:
        arrays = self.origin.load_each(self.origin.open(store), ["labels"], _coded, _EMPTY)
        examples, names = arrays["sizes"].reshape(-1, 2).T
        merged = strings_of(arrays["name_bytes"], arrays["name_sizes"]).dictionary_encode()
        in_block = arrays["codes"] + np.repeat(offsets_of(names)[:-1], examples)
        codes = np.asarray(merged.indices)[in_block]
        found = [self._folded(name) for name in merged.dictionary.to_pylist()]
        column = self._column(arrays, codes)
        classes = self._classes(found, codes)
        id_of = {self._folded(name): i for i, name in enumerate(classes)} | {"": 0}  # "" is null
        ids = np.array([id_of.get(name, -1) for name in found], np.int32)[codes]
        for example in np.flatnonzero(ids < 0)[:1].tolist():
            where = (
                self.classes
                if isinstance(self.classes, File)
                else f"'{self.hparam_path('classes')}'"
            )
            problem = f"the label {quoted(found[codes[example]])} is not among those of {where}"
            raise self.origin.error(example, f"{problem}: {quoted(classes, 200)}")
        return replace(column, values=ids, metadata={"class_names": classes})

    def _folded(self, name: str) -> str:
        return name.lower() if self.lowercase else name

    def _classes(self, found: list[str], codes: Array) -> list[str]:
        if not isinstance(self.classes, File):
            return self.classes
        try:
            return read_classes(self.classes)
        except MissingFileError:
            pass
        spellings: dict[str, str] = {}
        for code, name in enumerate(found):
            if (other := spellings.setdefault(name.lower(), name)) != name:
                raise self.origin.error(
                    int((codes == code).argmax()),
                    f"the labels {quoted(name)} and {quoted(other)} differ only in case. Set "
                    "'lowercase' if they are one class, or list 'classes' to keep them apart.",
                )
        if classes := sorted(set(found) - {""}, key=_counting_order):
            write_classes(self.classes, classes)
        return classes


def _coded(block: Examples) -> Arrays:
    cells = Cells.of(block)
    names = pc.utf8_trim_whitespace(cells.values)
    if cells.is_null is None and (is_blank := is_empty(names)).any():
        raise cells.error(int(is_blank.argmax()), "the label is missing")
    coded = names.dictionary_encode()
    data, sizes = string_bytes(coded.dictionary)
    parts = np.asarray(coded.indices), data, sizes, np.array([len(cells), len(sizes)], np.int64)
    return dict(zip(_EMPTY, parts, strict=True))


def _counting_order(name: str) -> Any:
    """Whole numbers by value, and then the others in string order."""
    return (0, len(name), name) if name.isascii() and name.isdigit() else (1, 0, name)
