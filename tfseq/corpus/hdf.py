"""The keys of RETURNN's HDF files as streams, read in place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import offsets_of
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.corpus.streams import Stream
from tfseq.errors import DataError, quoted
from tfseq.formats.files import File
from tfseq.formats.hdf import HdfKey, hdf_reader, read_hdf_index


def hdf_streams(
    files: Sequence[File], aliases: Mapping[str, str], takes_all: bool
) -> dict[str, Stream]:
    """The files one after another. They have to agree on each key."""
    wanted = set(aliases.values())
    indexes = [read_hdf_index(file, None if takes_all else wanted) for file in files]
    for file, (tags, keys) in zip(files, indexes, strict=True):
        differences = [(key, key in keys) for key in sorted(wanted ^ set(keys))]
        differences += [("seqTags", tags is not None)] * ((tags is None) != (indexes[0][0] is None))
        for name, is_there in differences:
            verb = "has" if is_there else "lacks"
            raise DataError(f"{file}: {verb} {quoted(name)}, unlike {files[0]}")
    all_tags = [tag for tags, _ in indexes for tag in tags or ()]
    names = None if indexes[0][0] is None else pa.array(all_tags, pa.large_string())
    return {
        name: _stream([keys[alias] for _, keys in indexes], names)
        for name, alias in aliases.items()
    }


def _stream(keys: Sequence[HdfKey], names: Any) -> Stream:
    first = keys[0]
    for key in (key for key in keys if _form(key) != _form(first)):
        raise DataError(
            f"{key.file}: {quoted(key.path)} holds {_form(key)}, but in {first.file} {_form(first)}"
        )
    lengths = np.concatenate([key.lengths for key in keys])
    if texts := [key.text for key in keys if key.text is not None]:
        sequences = Sequences(np.concatenate(texts), offsets_of(lengths), lengths)
    else:
        sequences = ReadSequences.of(hdf_reader(keys), lengths, first.dtype.name, first.step)
    return Stream(sequences, names, {"dim": first.dim, "labels": first.labels})


def _form(key: HdfKey) -> str:
    return f"{key.dtype.name}{list(key.step)} of dim {key.dim}" if key.text is None else "strings"
