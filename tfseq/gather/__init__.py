"""The gather fills padded arrays from a plan's segments and a corpus's columns.

Each batch key is an `Output`, which can fill its values for a `Block` of batches at once. Every
type of column has a function that lists its outputs, and an entry in `OUTPUTS_OF`, which also
serves its subclasses.
"""

from collections.abc import Callable, Iterator

from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import BundleColumn, Column, ValueColumn
from tfseq.corpus.join import Corpus
from tfseq.corpus.records import RecordColumn
from tfseq.corpus.text import TextColumn
from tfseq.errors import HParamsError, quoted
from tfseq.gather.arrays import array_outputs
from tfseq.gather.bundles import bundle_outputs
from tfseq.gather.corruption import Corrupter
from tfseq.gather.outputs import Output, example_outputs, value_outputs, without_time_axis
from tfseq.gather.records import record_outputs
from tfseq.gather.text import text_outputs
from tfseq.plan.segments import Layout

# Each function takes a column of its type and the layout of the batches.
OUTPUTS_OF: dict[type[Column], Callable[..., Iterator[Output]]] = {
    TextColumn: text_outputs,
    ArrayColumn: array_outputs,
    BundleColumn: bundle_outputs,
    RecordColumn: record_outputs,
    ValueColumn: value_outputs,
}


def available_outputs(
    corpus: Corpus, layout: Layout, corrupter: Corrupter | None = None
) -> dict[str, Output]:
    """Every output that the corpus can give, by key, with the default ones first.

    Two default outputs must not share a key. An optional output whose key is taken is left out.
    """
    outputs: list[Output] = []
    for column in corpus.columns.values():
        if corrupter is not None and column is corrupter.column:
            outputs += corrupter.outputs(layout)
        else:
            outputs += _outputs_of(column, layout)
    outputs += example_outputs(layout, corpus.join.keys)
    if not layout.has_time_axis:
        outputs = [without_time_axis(output) for output in outputs]

    by_key: dict[str, Output] = {}
    for output in sorted(outputs, key=lambda output: not output.is_default):
        if output.is_default and output.key in by_key:
            raise HParamsError(
                f"The batch key {quoted(output.key)} occurs twice; change a 'data_name'"
            )
        by_key.setdefault(output.key, output)
    return by_key


def _outputs_of(column: Column, layout: Layout) -> Iterator[Output]:
    nearest_type = next(each for each in type(column).__mro__ if each in OUTPUTS_OF)
    return OUTPUTS_OF[nearest_type](column, layout)
