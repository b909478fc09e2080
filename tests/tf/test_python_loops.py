"""What a Python loop gets from a dataset, against what TensorFlow's own iterator gives."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from helpers import flat, mono, numbered

EXTRAS = {
    "dense": lambda batch: tf.cast(batch["length"], tf.float16),
    "scalar": lambda batch: tf.reduce_max(batch["length"]),
    "unknown rank": lambda batch: tf.numpy_function(np.negative, [batch["length"]], tf.int32),
    "ragged": lambda batch: tf.RaggedTensor.from_tensor(batch["text_ids"], batch["length"]),
    "sparse": lambda batch: tf.sparse.from_dense(batch["text_ids"]),
}


def described(batch):
    """Each key in its order, with its type and contents."""
    return [
        (key, type(value), [(part.dtype, np.asarray(part).tolist()) for part in parts_of(value)])
        for key, value in batch.items()
    ]


def parts_of(value):
    return tf.nest.flatten(value, expand_composites=True)


@pytest.mark.parametrize("extra", EXTRAS)
def test_batches_are_those_of_a_plain_iterator(extra):
    def add_extra(batch, seeds):
        return batch | {"extra": EXTRAS[extra](batch)}

    data = mono(
        ["a b", "c", "a c b"],
        batch_size=2,
        batch_transformations=[add_extra],
        outputs=["text_ids", "extra", "text", "length"],
    )
    dataset = data.epoch(0)
    plain = [described(batch) for batch in dataset.take(-1)]
    assert len(plain) == 2
    assert [described(batch) for batch in dataset] == plain


@pytest.mark.parametrize("is_synchronous", [True, False])
def test_an_iterator_ends_as_tensorflow_s_does(is_synchronous):
    iterator = iter(numbered(2, batch_size=1, shuffle=False).epoch(0))
    tf.config.experimental.set_synchronous_execution(is_synchronous)
    try:
        assert flat([iterator.get_next(), *iterator]) == [0, 1]
        assert next(iterator, None) is None
        with pytest.raises(tf.errors.OutOfRangeError):
            iterator.get_next()
    finally:
        tf.config.experimental.set_synchronous_execution(True)


def test_a_dropped_iterator_goes_without_the_garbage_collector():
    iterator = iter(numbered(50, batch_size=1).dataset)
    next(iterator)
    references = [weakref.ref(each) for each in (iterator, *parts_of(iterator))]
    gc.disable()
    try:
        del iterator
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
