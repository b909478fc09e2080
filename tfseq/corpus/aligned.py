"""Columns aligned into one corpus: by key where they have keys, and otherwise by position."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tfseq.corpus.columns import Column, Source
from tfseq.corpus.join import join_by_key
from tfseq.corpus.store import Store
from tfseq.errors import DataError


class Corpus:
    """Columns of one size, by name. Example `i` is the `i`-th entry of each."""

    def __init__(self, sources: Sequence[Source], store: Store, skips_mismatches: bool) -> None:
        self.join = join_by_key(_loaded(sources, store), skips_mismatches)
        first, *others = self.join.columns
        for other in others:
            if other.size != first.size:
                raise DataError(
                    f"Aligned datasets differ in length: {first.source} has {first.size} "
                    f"{first.source.unit} and {other.source} has {other.size} {other.source.unit}, "
                    f"so {other.source.unit[:-1]} {min(first.size, other.size) + 1} has no partner"
                )
        joined = {column.name: column for column in self.join.columns}
        self.columns = {name: c.source.aligned(c, joined) for name, c in joined.items()}
        self.size = first.size


def _loaded(sources: Sequence[Source], store: Store) -> list[Column]:
    for source in sources:
        for file in source.files:
            file.stamp()  # a missing file should not wait for the others to be read
    with ThreadPoolExecutor(store.threads) as pool:
        early = list(pool.map(lambda s: s.load(store), (s for s in sources if not s.loads_late)))
        late = pool.map(lambda s: s.told(early).load(store), (s for s in sources if s.loads_late))
        by_name = {column.name: column for column in (*early, *late)}
    return [by_name[source.name] for source in sources]
