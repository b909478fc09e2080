"""Every batch key that a corpus can give."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import BundleColumn, ValueColumn
from tfseq.corpus.join import Corpus
from tfseq.corpus.records import RecordColumn
from tfseq.corpus.text import TextColumn
from tfseq.errors import HParamsError, quoted
from tfseq.gather.arrays import array_outputs
from tfseq.gather.bundles import bundle_outputs
from tfseq.gather.outputs import Output, example_outputs, value_outputs, without_time_axis
from tfseq.gather.records import record_outputs
from tfseq.gather.text import text_outputs
from tfseq.plan.segments import Layout

OUTPUTS_OF: dict[type, Callable[[Any, Layout], Iterator[Output]]] = {
    TextColumn: text_outputs,
    ArrayColumn: array_outputs,
    BundleColumn: bundle_outputs,
    RecordColumn: record_outputs,
    ValueColumn: value_outputs,
}


def available_outputs(corpus: Corpus, layout: Layout) -> dict[str, Output]:
    """The outputs by key. One that is produced by default hides an extra one of the same name."""
    groups = [OUTPUTS_OF[type(column)](column, layout) for column in corpus.columns.values()]
    outputs = [
        output for group in (*groups, example_outputs(layout, corpus.join.keys)) for output in group
    ]
    outputs = outputs if layout.has_time_axis else list(map(without_time_axis, outputs))
    _refuse_repeated_keys(output.key for output in outputs if output.is_default)
    catalogue: dict[str, Output] = {}
    for output in sorted(outputs, key=lambda output: not output.is_default):
        catalogue.setdefault(output.key, output)
    return catalogue


def _refuse_repeated_keys(keys: Iterable[str]) -> None:
    """Two datasets must not write the same key."""
    seen = set()
    for key in keys:
        if key in seen:
            raise HParamsError(f"The batch key {quoted(key)} occurs twice; change a 'data_name'")
        seen.add(key)
