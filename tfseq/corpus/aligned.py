"""Columns aligned by position."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tfseq.corpus.columns import Source
from tfseq.corpus.store import Store
from tfseq.errors import DataError


class Corpus:
    """Columns of one size, by name. Example `i` is the `i`-th entry of each."""

    def __init__(self, sources: Sequence[Source], store: Store) -> None:
        for source in sources:
            for file in source.files:
                file.stamp()  # a missing file should not wait for the others to be read
        with ThreadPoolExecutor(store.threads) as pool:
            columns = list(pool.map(lambda source: source.load(store), sources))
        first, *others = columns
        for other in others:
            if other.size != first.size:
                raise DataError(
                    f"Aligned datasets differ in length: {first.source} has {first.size} "
                    f"{first.source.unit} and {other.source} has {other.size} {other.source.unit}, "
                    f"so {other.source.unit[:-1]} {min(first.size, other.size) + 1} has no partner"
                )
        loaded = {column.name: column for column in columns}
        self.columns = {name: c.source.aligned(c, loaded) for name, c in loaded.items()}
        self.size = first.size
