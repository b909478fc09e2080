"""The iterator that a Python loop gets from one of tfseq's datasets.

It is TensorFlow's own, with two changes. Damaged data raises `DataError`. And a dict of dense
tensors is put together by its keys, since TensorFlow's way for any nesting takes as long as
fetching the batch.
"""

from collections.abc import Callable
from functools import cache

import tensorflow as tf

from tfseq.tf.read_errors import raise_if_damage


def for_python_loops(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Make `iter` give such an iterator for this very dataset, and return the dataset.

    It becomes an instance of a subclass of its own class. Unlike a wrapper, it thus remains a
    real dataset with real iterators, for Keras, `tf.function` and checkpoints.
    """
    if tf.executing_eagerly():
        dataset.__class__ = _dataset_class(dataset.__class__)
    return dataset


@cache
def _dataset_class(base: type[tf.data.Dataset]) -> type:
    class Dataset(base):
        def __iter__(self) -> tf.data.Iterator:
            iterator = base.__iter__(self)
            if tf.executing_eagerly():
                iterator.__class__ = _iterator_class(iterator.__class__)
                iterator.fetch_dict = _dict_fetcher(iterator)
            return iterator

    return Dataset


@cache
def _iterator_class(base: type[tf.data.Iterator]) -> type:
    class Iterator(base):
        fetch_dict: Callable[[], dict[str, tf.Tensor]] | None

        def __next__(self) -> object:
            try:
                return self.get_next()
            except tf.errors.OutOfRangeError:
                raise StopIteration from None

        def get_next(self) -> object:
            try:
                if self.fetch_dict is not None and _ops_run_at_once():
                    return self.fetch_dict()
                return base.get_next(self)
            except tf.errors.OpError as error:
                raise_if_damage(error)
                raise

    return Iterator


def _dict_fetcher(iterator: tf.data.Iterator) -> Callable[[], dict[str, tf.Tensor]] | None:
    """A function that takes the iterator's next element, if that is a dict of dense tensors."""
    specs = iterator.element_spec
    if type(specs) is not dict or not all(map(_is_dense, specs.values())):
        return None
    # The function holds this and not the iterator, whose threads must end when it is dropped.
    [resource] = tf.nest.flatten(iterator, expand_composites=True)
    flat_keys = sorted(specs)  # tf.data's order of a dict's tensors
    dtypes = [specs[key].dtype for key in flat_keys]
    shapes = [specs[key].shape.as_list() for key in flat_keys]
    places = {key: flat_keys.index(key) for key in specs}

    def fetch() -> dict[str, tf.Tensor]:
        flat = tf.raw_ops.IteratorGetNext(
            iterator=resource, output_types=dtypes, output_shapes=shapes
        )
        return {key: flat[place] for key, place in places.items()}

    return fetch


def _is_dense(spec: object) -> bool:
    return isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None


def _ops_run_at_once() -> bool:
    """If they do not, the error that marks the end of a dataset would come too late."""
    return tf.executing_eagerly() and tf.config.experimental.get_synchronous_execution()
