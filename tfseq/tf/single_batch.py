"""Running `batch_transformations` on one NumPy batch, for the encoder."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.engine.corpus import Transformation
from tfseq.gather.outputs import Output
from tfseq.tf.blocks import Tensors
from tfseq.tf.graph import apply_user_function, eagerly, no_autograph, without_lookahead
from tfseq.tf.transformations.rows import knowing_rows


class BatchTransformer:
    """Traces the transformations once for each set of keys, whatever the batches' sizes."""

    def __init__(self, transformations: Sequence[Transformation]) -> None:
        self._transformations = transformations
        self._traced: dict[Hashable, Callable[[Mapping[str, Array]], Tensors]] = {}

    def __call__(
        self, chosen: Sequence[int], batch: Mapping[str, Array], outputs: Sequence[Output]
    ) -> dict[str, Array]:
        """Apply the transformations at the indices `chosen`. `outputs` describe the batch."""
        signature = (tuple(chosen), tuple(batch))
        with eagerly():
            if signature not in self._traced:
                self._traced[signature] = self._trace(chosen, outputs)
            tensors = self._traced[signature](batch)
            return {key: np.asarray(tensor.numpy()) for key, tensor in tensors.items()}

    def in_graph(self, chosen: Sequence[int], batch: Tensors) -> Tensors:
        """Apply them to tensors, in the graph that is being built or eagerly."""
        rows = tf.shape(next(iter(batch.values())))[0]
        seeds = tf.zeros((rows, 2), tf.int64)  # so that equal values give equal arrays
        with knowing_rows(are_shared=False):
            for index in chosen:
                each = self._transformations[index]
                batch = apply_user_function(each.function, each.hparam, batch, seeds)
        return batch

    def _trace(
        self, chosen: Sequence[int], outputs: Sequence[Output]
    ) -> Callable[[Mapping[str, Array]], Tensors]:
        specs = {out.key: tf.TensorSpec(out.full_shape, out.dtype) for out in outputs}

        def transform(given: Tensors) -> Tensors:
            return self.in_graph(chosen, {key: given[key] for key in specs})

        @tf.function(input_signature=[specs], autograph=False)
        def traced(given: Tensors) -> Tensors:
            # Outside tf.data, TensorFlow would fold constants, and so round unlike in training.
            one_batch = tf.data.Dataset.from_tensors(given).map(no_autograph(transform))
            return without_lookahead(one_batch).get_single_element()

        def run(batch: Mapping[str, Array]) -> Tensors:
            with tf.device("CPU:0"):  # as in training; other devices round differently
                return dict(traced(dict(batch)))

        return run
