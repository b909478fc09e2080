"""Running a model over batches of any kind, and giving each example its own outputs back."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind
from tfseq.corpus.join import Corpus
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.mixture import Mixture
from tfseq.engine.route import Route
from tfseq.errors import HParamsError, quoted
from tfseq.plan.planner import Planner
from tfseq.plan.segments import Segments
from tfseq.tf.blocks import Reading, corpus_dataset
from tfseq.tf.graph import onto_device
from tfseq.tf.keras_view import KerasView
from tfseq.tf.streamed import StreamedRoute
from tfseq.tf.transformations import reframed_datasets


def predict(
    route: Route, model: Callable[[Any], Any], view: KerasView, steps_of: str | None
) -> list[Any]:
    """What `Builder.predict` returns."""
    if isinstance(route, Mixture):
        by_member = [predict(member, model, view, steps_of) for member in route.members]
        return [result for results in by_member for result in results]
    if isinstance(route, StreamedRoute):
        raise HParamsError(f"predict needs the planned route; but {route.reason}")
    assert isinstance(route, CorpusEngine)
    engine = route.for_prediction()
    keys, length_key = view.keys, None
    if steps_of in reframed_datasets(engine.transformations) and not engine.planner.chunks:
        length_key = engine.corpus.columns[steps_of].source.key("length")
        keys = [*keys, length_key]
    batches = corpus_dataset(engine, replace(Reading.of_epoch(0), keys=keys, asker="predict"))
    inputs = (
        (view.inputs_of(view.arrange(batch)), batch.get(length_key))
        for batch in onto_device(batches, engine.delivery.device)
    )
    return _predictions(model, inputs, engine.corpus, engine.planner, steps_of)


def _predictions(
    model: Callable[[Any], Any],
    inputs: Iterable[tuple[Any, Any]],
    corpus: Corpus,
    planner: Planner,
    steps_of: str | None,
) -> list[Any]:
    """For each example of the corpus, what `model` gave for it in epoch 0, or None.

    Each input comes with None, or with its rows' lengths where a transformation has changed them.
    """
    plan, layout = planner.plan(0), planner.layout
    sequences = [name for name, c in corpus.columns.items() if c.source.kind is Kind.SEQUENCE]
    if steps_of is None and not layout.has_time_axis:
        steps_of = sequences[0]
    if steps_of is None and (layout.shares_rows or planner.chunks):
        raise ValueError("predict needs steps_of where a row is not one whole example")
    if steps_of is not None and steps_of not in sequences:
        raise ValueError(f"steps_of must be one of {sequences}, not {quoted(steps_of)}")
    results: list[Any] = [None] * corpus.size
    outputs, shapes = None, set()
    for step, (batch, lengths) in enumerate(inputs):
        outputs, segments = model(batch), plan.segments(step, step + 1)
        arrays = [np.asarray(part) for part in tf.nest.flatten(outputs)]
        if steps_of is None:
            shapes.add(tuple(array.shape[1:] for array in arrays))
            _check_axes(arrays, [segments.shapes.rows[0]])
            if len(shapes) > 1:
                raise ValueError(
                    "The outputs' shapes vary; steps_of names the dataset whose steps they follow"
                )
            for example, row in zip(segments.example.tolist(), segments.row.tolist(), strict=True):
                results[example] = [array[row] for array in arrays]
        elif lengths is not None:
            _check_axes(arrays, [segments.shapes.rows[0]])
            _put_rows(results, arrays, segments, np.asarray(lengths))
        else:
            arrays = arrays if layout.has_time_axis else [array[:, None] for array in arrays]
            _check_axes(arrays, [segments.shapes.rows[0], segments.shapes.widths[steps_of][0]])
            _put_steps(results, arrays, segments, corpus, planner, steps_of)
    return [parts and tf.nest.pack_sequence_as(outputs, parts) for parts in results]


def _check_axes(arrays: list[Array], sizes: list[int]) -> None:
    for array in arrays:
        if list(array.shape[: len(sizes)]) != sizes:
            raise _shape_error(array, sizes)


def _shape_error(array: Array, sizes: list[int]) -> ValueError:
    wanted = [int(size) for size in sizes]
    return ValueError(f"An output has shape {list(array.shape)}; it should begin with {wanted}")


def _put_rows(results: list[Any], arrays: list[Array], segments: Segments, lengths: Array) -> None:
    """Cut each row, which is a whole example, to its length."""
    longest = int(lengths.max(initial=0))
    for array in arrays:
        if array.ndim < 2 or array.shape[1] < longest:
            raise _shape_error(array, [len(lengths), longest])
    for example, row in zip(segments.example.tolist(), segments.row.tolist(), strict=True):
        results[example] = [array[row, : lengths[row]].copy() for array in arrays]


def _put_steps(
    results: list[Any],
    arrays: list[Array],
    segments: Segments,
    corpus: Corpus,
    planner: Planner,
    name: str,
) -> None:
    """Copy each segment's steps, less its context, to their place in its example."""
    span, lengths = segments.spans[name], corpus.columns[name].lengths
    assert lengths is not None
    left, right = planner.options.context.get(name, (0, 0))
    table = (
        segments.example,
        segments.row,
        span.start + left,
        span.length - left - right,
        span.offset + left,
    )
    for example, row, start, length, offset in np.column_stack(table).tolist():
        if results[example] is None:
            results[example] = [np.zeros((lengths[example], *a.shape[2:]), a.dtype) for a in arrays]
        for whole, array in zip(results[example], arrays, strict=True):
            whole[start : start + length] = array[row, offset : offset + length]
