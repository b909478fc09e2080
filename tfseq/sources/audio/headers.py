"""Opening each recording once to learn its header and find its faults, which the cache keeps."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence

import numpy as np

from tfseq.errors import DataError
from tfseq.sources.audio.recordings import Header, open_recording
from tfseq.sources.audio.stored import StoredAudio
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces
from tfseq.store.threads import map_in_order

_VERSION = "2"  # Of the table of headers in the cache.


def read_headers(
    store: Store, recordings: Iterable[StoredAudio], skips_faults: bool
) -> dict[StoredAudio, Header | str]:
    """Return each recording's header. A fault is raised or, with `skips_faults`, described."""
    found: dict[StoredAudio, Header | str] = {}
    present = []
    for stored in dict.fromkeys(recordings):
        try:
            stored.check_exists()
            if skips_faults and stored.listed_at:
                stored.file.stamp()  # the cache cannot record a file that it may not read
            present.append(stored)
        except DataError as error:
            if not skips_faults:
                raise
            found[stored] = str(error)
    if not present:
        return found

    files = {file: number for number, file in enumerate({each.file: None for each in present})}
    ranges = [(files[each.file], each.offset, each.size, each.part) for each in present]
    recipe = ["audio", skips_faults, hashlib.sha256(json.dumps(ranges).encode()).hexdigest()]
    arrays = store.open(list(files)).load(
        recipe, lambda: _table(present, skips_faults, store.threads), _VERSION
    )
    rows = arrays["headers"].reshape(len(present), -1).tolist()
    found |= {stored: Header(*row) for stored, row in zip(present, rows, strict=True)}
    return found | {present[number]: why for number, why in json.loads(arrays["faults"].tobytes())}


def _table(recordings: Sequence[StoredAudio], skips_faults: bool, threads: int) -> Pieces:
    def examined(stored: StoredAudio) -> Header | str:
        try:
            with open_recording(stored) as recording:
                recording.check_whole()
                if skips_faults:
                    recording.check_decodes()
                return recording.header
        except DataError as error:
            if not skips_faults:
                raise
            return str(error)

    if skips_faults:  # threads pay only for decoding, since reading a header is mostly Python
        results = list(map_in_order(examined, recordings, threads))
    else:
        results = [examined(stored) for stored in recordings]
    headers = [Header(0, 0, 0) if isinstance(each, str) else each for each in results]
    faults = [(number, each) for number, each in enumerate(results) if isinstance(each, str)]
    yield "headers", np.array(headers, np.int64).ravel()
    yield "faults", np.frombuffer(json.dumps(faults).encode(), np.uint8)
