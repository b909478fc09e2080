"""`Builder.predict`: running a model over batches, and giving each example its own outputs back."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.mixture import Mixture
from tfseq.engine.route import Route
from tfseq.errors import HParamsError, quoted
from tfseq.plan.segments import Segments
from tfseq.tf.blocks import Reading, corpus_dataset
from tfseq.tf.graph import onto_device
from tfseq.tf.keras_view import Arranged, KerasView
from tfseq.tf.streamed import StreamedRoute
from tfseq.tf.transformations import reframed_datasets


def predict(
    route: Route, model: Callable[[Arranged], object], view: KerasView, steps_of: str | None
) -> list[object]:
    """For each example, return what `model` gave for it, or None if it is in no batch.

    `steps_of` names the dataset whose time axis the outputs follow, if they have one.
    """
    if isinstance(route, Mixture):
        by_member = [predict(member, model, view, steps_of) for member in route.members]
        return [result for results in by_member for result in results]
    if isinstance(route, StreamedRoute):
        raise HParamsError(f"predict needs the planned route; but {route.reason}")
    assert isinstance(route, CorpusEngine)
    engine = route.for_prediction()
    # After a transformation such as `log_mel`, only the batch knows the lengths of its rows.
    length_key = None
    if steps_of in reframed_datasets(engine.transformations) and not engine.planner.chunks:
        length_key = engine.corpus.columns[steps_of].source.key("length")
    keys = [*view.keys, length_key] if length_key else view.keys
    batches = corpus_dataset(engine, replace(Reading.of_epoch(0), keys=keys, asker="predict"))
    steps_of = _checked_steps_of(engine, steps_of)

    plan = engine.planner.plan(0)
    results = _Results(engine)
    outputs = None
    for step, batch in enumerate(onto_device(batches, engine.delivery.device)):
        outputs = model(view.inputs_of(batch))
        arrays = [np.asarray(part) for part in tf.nest.flatten(outputs)]
        segments = plan.segments(step, step + 1)
        if steps_of is None:
            results.add_rows(arrays, segments)
        elif length_key:
            results.add_cut_rows(arrays, segments, np.asarray(batch[length_key]))
        else:
            results.add_steps(arrays, segments, steps_of)
    return [tf.nest.pack_sequence_as(outputs, parts) if parts else None for parts in results.parts]


class _Results:
    """Hands the flattened outputs of each batch to the examples that its segments name."""

    def __init__(self, engine: CorpusEngine) -> None:
        self._engine = engine
        self._row_shapes: set[tuple[tuple[int, ...], ...]] = set()
        # For each example, an array for each of the model's outputs.
        self.parts: list[list[Array] | None] = [None] * engine.corpus.size

    def add_rows(self, arrays: list[Array], segments: Segments) -> None:
        """Give each example its whole row."""
        _check_axes(arrays, [segments.shapes.rows[0]])
        self._row_shapes.add(tuple(array.shape[1:] for array in arrays))
        if len(self._row_shapes) > 1:
            raise ValueError(
                "The outputs' shapes vary; steps_of names the dataset whose steps they follow"
            )
        for example, row in zip(segments.example.tolist(), segments.row.tolist(), strict=True):
            self.parts[example] = [array[row] for array in arrays]

    def add_cut_rows(self, arrays: list[Array], segments: Segments, lengths: Array) -> None:
        """Give each example its row, cut to the row's length."""
        _check_axes(arrays, [segments.shapes.rows[0]])
        longest = int(lengths.max(initial=0))
        for array in arrays:
            if array.ndim < 2 or array.shape[1] < longest:
                raise _shape_error(array, [len(lengths), longest])
        for example, row in zip(segments.example.tolist(), segments.row.tolist(), strict=True):
            self.parts[example] = [array[row, : lengths[row]].copy() for array in arrays]

    def add_steps(self, arrays: list[Array], segments: Segments, dataset: str) -> None:
        """Copy each segment's steps of `dataset`, less its context, into its example."""
        planner = self._engine.planner
        if not planner.layout.has_time_axis:
            arrays = [array[:, None] for array in arrays]
        _check_axes(arrays, [segments.shapes.rows[0], segments.shapes.widths[dataset][0]])
        lengths = self._engine.corpus.columns[dataset].lengths
        assert lengths is not None
        span = segments.spans[dataset]
        left, right = planner.options.context.get(dataset, (0, 0))
        without_context = (span.start + left, span.length - left - right, span.offset + left)
        table = np.column_stack([segments.example, segments.row, *without_context])
        for example, row, start, length, offset in table.tolist():
            parts = self.parts[example]
            if parts is None:
                parts = [np.zeros((lengths[example], *a.shape[2:]), a.dtype) for a in arrays]
                self.parts[example] = parts
            for whole, array in zip(parts, arrays, strict=True):
                whole[start : start + length] = array[row, offset : offset + length]


def _checked_steps_of(engine: CorpusEngine, steps_of: str | None) -> str | None:
    """Check `steps_of`. In batches of single frames it defaults to the first sequence."""
    layout, columns = engine.planner.layout, engine.corpus.columns
    sequences = [name for name, column in columns.items() if column.source.kind is Kind.SEQUENCE]
    if steps_of is None and not layout.has_time_axis:
        return sequences[0]
    if steps_of is None and (layout.shares_rows or engine.planner.chunks):
        raise ValueError("predict needs steps_of where a row is not one whole example")
    if steps_of is not None and steps_of not in sequences:
        raise ValueError(f"steps_of must be one of {sequences}, not {quoted(steps_of)}")
    return steps_of


def _check_axes(arrays: list[Array], sizes: list[int]) -> None:
    """Refuse outputs whose first axes do not have these sizes."""
    for array in arrays:
        if list(array.shape[: len(sizes)]) != sizes:
            raise _shape_error(array, sizes)


def _shape_error(array: Array, sizes: list[int]) -> ValueError:
    wanted = [int(size) for size in sizes]
    return ValueError(f"An output has shape {list(array.shape)}; it should begin with {wanted}")
