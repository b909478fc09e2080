"""`Builder.predict`: running a model over batches, and giving each example its own outputs back."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.mixture import BUILDER_ID, Mixture, member_keys
from tfseq.engine.route import Route
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.plan.segments import Segments
from tfseq.tf.blocks import Reading, corpus_dataset
from tfseq.tf.graph import onto_device
from tfseq.tf.keras_view import Arranged, KerasView
from tfseq.tf.model_outputs import as_array, as_arrays
from tfseq.tf.streamed import StreamedRoute

# From the lengths of a model's inputs to those of its outputs.
LengthRule: TypeAlias = Callable[[Array], npt.ArrayLike]


def predict(
    route: Route,
    model: Callable[[Arranged], object],
    view: KerasView,
    steps_of: str | None,
    output_length: LengthRule | str | None,
    builder_id: int | None = None,
) -> list[object]:
    """For each example, return what `model` gave for it, or None if it is in no batch.

    `steps_of` names the dataset whose time axis the outputs follow, if they have one. As a string,
    `output_length` is the key of the model's own output that holds the lengths of the others.
    `builder_id` is the route's place in a mixture of batches, if it is a member of one.
    """
    if isinstance(route, Mixture):
        by_member = [
            predict(member, model, view, steps_of, output_length, index)
            for index, member in enumerate(route.members)
        ]
        return [result for results in by_member for result in results]
    if isinstance(route, StreamedRoute):
        raise HParamsError(f"predict needs the planned route; but {route.reason}")
    assert isinstance(route, CorpusEngine)
    engine = route.for_prediction()
    if output_length is not None:
        _refuse_partial_rows(engine)
    if isinstance(output_length, str):
        steps_of = None
    elif output_length is not None:
        steps_of = _dataset_of_length_rule(engine, steps_of)
    # After a transformation such as `log_mel`, only the batch knows the lengths of its rows.
    reframed = [each.reframes for each in engine.transformations]
    length_key = None
    if (
        steps_of is not None
        and (output_length or steps_of in reframed)
        and not engine.planner.chunks
    ):
        length_key = engine.corpus.columns[steps_of].source.key("length")
    if length_key and steps_of in engine.planner.options.left_padded:
        raise ValueError("output_length needs rows that start with their steps; unset 'pad_side'")
    keys = [*view.keys, length_key] if length_key else view.keys
    own_keys = keys if builder_id is None else member_keys(keys)
    batches = corpus_dataset(engine, replace(Reading.of_epoch(0), keys=own_keys, asker="predict"))
    steps_of = _checked_steps_of(engine, steps_of)

    plan = engine.planner.plan(0)
    results = _Results(engine)
    takes_numpy = _is_on_other_backend(model)
    outputs = None
    for step, batch in enumerate(onto_device(batches, engine.delivery.device)):
        segments = plan.segments(step, step + 1)
        if builder_id is not None:
            batch = {**batch, BUILDER_ID: tf.fill([segments.shapes.rows[0]], builder_id)}
        inputs = view.inputs_of(batch)
        if takes_numpy:
            inputs = tf.nest.map_structure(_dense_as_numpy, inputs)
        outputs = as_arrays(model(inputs))
        arrays = tf.nest.flatten(outputs)
        if isinstance(output_length, str):
            lengths = _own_lengths(outputs, output_length, segments)
            results.add_cut_rows(arrays, segments, lengths)
        elif steps_of is None:
            results.add_rows(arrays, segments)
        elif length_key:
            lengths = np.asarray(batch[length_key])[segments.row]
            if output_length is not None:
                lengths = _output_lengths(output_length, lengths)
            results.add_cut_rows(arrays, segments, lengths)
        else:
            results.add_steps(arrays, segments, steps_of)
    by_example = (results.parts[example] for example in engine.corpus.members.tolist())
    return [tf.nest.pack_sequence_as(outputs, parts) if parts else None for parts in by_example]


def example_keys(route: Route) -> list[str]:
    """Return the utterance key that goes with each entry of what `predict` returns."""
    engines: Sequence[Route] = route.members if isinstance(route, Mixture) else [route]
    keys: list[str] = []
    for engine in engines:
        if not isinstance(engine, CorpusEngine) or engine.corpus.join.keys is None:
            raise HParamsError(
                "predict's by_key needs a dataset with keys, as 'keyed' or 'key_column' gives"
            )
        keys += engine.corpus.join.keys.take(engine.corpus.members).to_pylist()
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            raise DataError(f"predict's by_key needs distinct keys, but {quoted(key)} is repeated")
    return keys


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
                "The outputs' shapes vary; steps_of names the dataset whose steps they follow, "
                "and output_length gives their lengths if the model changes them. A model that "
                "generates can also return a list with a string, or a list of ids, for each row"
            )
        for example, row in zip(segments.example.tolist(), segments.row.tolist(), strict=True):
            self.parts[example] = [array[row] for array in arrays]

    def add_cut_rows(self, arrays: list[Array], segments: Segments, lengths: Array) -> None:
        """Give each example its row, cut to its length. `lengths` has one for each segment."""
        rows = segments.shapes.rows[0]
        _check_axes(arrays, [rows])
        longest = int(lengths.max(initial=0))
        has_steps = _which_have_steps(arrays)
        for array in compress(arrays, has_steps):
            if array.ndim < 2 or array.shape[1] < longest:
                raise _shape_error(array, [rows, longest])
        table = np.column_stack([segments.example, segments.row, lengths])
        for example, row, length in table.tolist():
            self.parts[example] = [
                array[row, :length].copy() if is_cut else array[row]
                for array, is_cut in zip(arrays, has_steps, strict=True)
            ]

    def add_steps(self, arrays: list[Array], segments: Segments, dataset: str) -> None:
        """Copy each segment's steps of `dataset`, less its context, into its example."""
        planner = self._engine.planner
        if not planner.layout.has_time_axis:
            arrays = [array[:, None] for array in arrays]
        has_steps = _which_have_steps(arrays)
        if not _has_whole_rows(self._engine):
            has_steps = [True] * len(arrays)  # one value for a row would belong to no example
        rows, width = segments.shapes.rows[0], segments.shapes.widths[dataset][0]
        _check_axes(arrays, [rows])
        _check_axes(list(compress(arrays, has_steps)), [rows, width])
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
            for index, array in enumerate(arrays):
                if has_steps[index]:
                    parts[index][start : start + length] = array[row, offset : offset + length]
                else:
                    parts[index] = array[row]


def _which_have_steps(arrays: list[Array]) -> list[bool]:
    """An output with one axis, such as a score, belongs to its whole row.

    If all are plain numbers of that kind, steps were asked for in vain, and all count as faulty.
    """
    if all(array.ndim < 2 and array.dtype.kind not in "OSU" for array in arrays):
        return [True] * len(arrays)
    return [array.ndim > 1 for array in arrays]


def _checked_steps_of(engine: CorpusEngine, steps_of: str | None) -> str | None:
    """Check `steps_of`. In batches of single frames it defaults to the first sequence."""
    layout, sequences = engine.planner.layout, _sequence_datasets(engine)
    if steps_of is None and not layout.has_time_axis:
        return sequences[0]
    if steps_of is None and (layout.shares_rows or engine.planner.chunks):
        raise ValueError("predict needs steps_of where a row is not one whole example")
    if steps_of is not None and steps_of not in sequences:
        raise ValueError(f"steps_of must be one of {sequences}, not {quoted(steps_of)}")
    return steps_of


def _has_whole_rows(engine: CorpusEngine) -> bool:
    planner = engine.planner
    is_cut_up = planner.chunks or planner.options.context or not planner.layout.has_time_axis
    return not (is_cut_up or planner.layout.shares_rows)


def _refuse_partial_rows(engine: CorpusEngine) -> None:
    if not _has_whole_rows(engine):
        raise ValueError(
            "output_length needs each row to be one whole example; batch by 'examples' or "
            "'tokens', without chunks or context"
        )


def _dataset_of_length_rule(engine: CorpusEngine, steps_of: str | None) -> str:
    """Name the dataset whose lengths a function in `output_length` is given."""
    sequences = _sequence_datasets(engine)
    if steps_of is None and len(sequences) == 1:
        return sequences[0]
    if steps_of is None or steps_of not in sequences:
        raise ValueError(f"output_length needs steps_of to be one of {sequences}")
    return steps_of


def _sequence_datasets(engine: CorpusEngine) -> list[str]:
    return [source.name for source in engine.sources if source.kind is Kind.SEQUENCE]


def _output_lengths(rule: LengthRule, input_lengths: Array) -> Array:
    """Apply `output_length`. It may go below 0 for an input that is shorter than a kernel."""
    lengths = as_array(rule(input_lengths.astype(np.int64)))
    is_numeric = lengths.dtype.kind in "iuf" and np.isfinite(lengths).all()
    if lengths.shape != input_lengths.shape or not is_numeric or (lengths % 1).any():
        raise ValueError(
            f"output_length must give a whole number for each length, but made "
            f"{quoted(lengths.tolist())} of {quoted(input_lengths.tolist())}"
        )
    return np.maximum(lengths, 0).astype(np.int64)


def _own_lengths(outputs: object, key: str, segments: Segments) -> Array:
    """Each segment's length, as the model itself has given it under `key`."""
    if not isinstance(outputs, Mapping) or key not in outputs:
        raise ValueError(f"output_length is {quoted(key)}, but the model returns no dict with it")
    lengths = np.asarray(outputs[key])
    is_whole = lengths.dtype.kind in "iu" and not (lengths < 0).any()
    if lengths.shape != (segments.shapes.rows[0],) or not is_whole:
        raise ValueError(f"The output {quoted(key)} must hold a length for each row")
    return lengths[segments.row].astype(np.int64)


def _is_on_other_backend(model: object) -> bool:
    """True for a Keras model on JAX or torch, or a method of one. Those take no `tf.Tensor`."""
    owner = getattr(model, "__self__", model)
    return isinstance(owner, tf.keras.layers.Layer) and tf.keras.backend.backend() != "tensorflow"


def _dense_as_numpy(tensor: tf.Tensor) -> Array | tf.SparseTensor | tf.RaggedTensor:
    return tensor.numpy() if isinstance(tensor, tf.Tensor) else tensor


def _check_axes(arrays: list[Array], sizes: list[int]) -> None:
    """Refuse outputs whose first axes do not have these sizes."""
    for array in arrays:
        if list(array.shape[: len(sizes)]) != sizes:
            raise _shape_error(array, sizes)


def _shape_error(array: Array, sizes: list[int]) -> ValueError:
    wanted = [int(size) for size in sizes]
    problem = f"An output has shape {list(array.shape)}; it should begin with {wanted}"
    if len(sizes) > 1:
        problem += ". If the model changes the length, output_length must say how."
    else:
        problem += (
            ", the number of rows. A list of arrays counts as several outputs, so if it has one "
            "for each row, turn each into a list with .tolist()."
        )
    return ValueError(problem)
