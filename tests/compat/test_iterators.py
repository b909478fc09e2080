import itertools

import pytest
import tensorflow as tf
from helpers import flat, mono, numbered, plain, write

import tfseq

TRAIN, TEST = range(1, 1001), range(1001, 2001)


def counting(name, numbers):
    dataset = {
        "files": write(f"{name}.txt", numbers),
        "vocab_file": write("vocab.txt", range(1, 2001)),
        "bos_token": "",
        "eos_token": "",
    }
    return tfseq.MonoTextData({"name": name, "dataset": dataset, "batch_size": 2, "shuffle": False})


@pytest.fixture
def train():
    return counting("train", TRAIN)


@pytest.fixture
def test():
    return counting("test", TEST)


def numbers_in(batches):
    numbers = []
    for batch in batches:
        assert batch.batch_size == len(batch) == 2
        own = [int(token) for [token] in batch.as_str("text")]
        assert plain(batch.text_ids) == [[number + 3] for number in own]
        assert plain(batch["length"]) == [1, 1]
        numbers += own
    return numbers


def test_a_single_builder_is_named_data(train):
    iterator = tfseq.DataIterator(train)
    assert (iterator.dataset_names, iterator.num_datasets, len(iterator)) == (["data"], 1, 500)
    assert numbers_in(iterator) == list(TRAIN)
    iterator.switch_to_dataset()
    assert numbers_in(iterator.get_iterator("data")) == list(TRAIN)


def test_switching_starts_afresh(train, test):
    iterator = tfseq.DataIterator([train, test])
    for name, numbers in [("train", TRAIN), ("test", TEST)] * 2:
        iterator.switch_to_dataset(name)
        assert numbers_in([iterator.get_next(), iterator.get_next()]) == list(numbers[:4])
        assert numbers_in(iterator) == list(numbers)
    assert numbers_in(iterator.get_iterator("train")) == list(TRAIN)
    assert numbers_in(iterator) == list(TEST), "naming a dataset leaves the selection"
    with pytest.raises(ValueError, match="not found"):
        iterator.switch_to_dataset(dataset_name="val")


def test_splits(train, test):
    iterator = tfseq.TrainTestDataIterator(train=train, test=test)
    iterator.switch_to_test_data()
    assert numbers_in(iterator) == numbers_in(iterator.get_test_iterator()) == list(TEST)
    iterator.switch_to_train_data()
    assert numbers_in(iterator) == numbers_in(iterator.get_train_iterator()) == list(TRAIN)
    feedable = tfseq.TrainTestFeedableDataIterator(train=train)
    for method in (iterator.switch_to_val_data, iterator.get_val_iterator, feedable.get_val_handle):
        with pytest.raises(ValueError, match="Val data not provided"):
            method()
    with pytest.raises(ValueError, match="Training data not provided"):
        tfseq.TrainTestDataIterator(val=test).switch_to_train_data()


def test_each_pass_has_a_new_order():
    iterator = tfseq.DataIterator(numbered(40, seed=0))
    first, second = flat(iterator), flat(iterator)
    assert sorted(first) == sorted(second)
    assert first != second


def test_feedable_datasets_keep_their_places(train, test):
    iterator = tfseq.TrainTestFeedableDataIterator(train=train, test=test)
    handles = iterator.get_train_handle(), iterator.get_test_handle()
    taken = numbers_in(iterator.get_next(handle) for handle in handles * 2)
    assert taken == [1, 2, 1001, 1002, 3, 4, 1003, 1004]
    assert numbers_in(iterator.get_iterator("test")) == list(TEST[4:])
    with pytest.raises(tf.errors.OutOfRangeError):
        iterator.get_next(handles[1])
    iterator.restart_test_dataset()
    iterator.switch_to_dataset("train")
    assert numbers_in(itertools.islice(iterator, 1)) == [5, 6]
    assert numbers_in([iterator.get_next(handles[1]), iterator.get_next()]) == [1001, 1002, 7, 8]
    iterator.initialize_dataset()
    assert numbers_in(map(iterator.get_next, handles)) == [1, 2, 1001, 1002]


def test_a_step_function_is_traced_once_for_all_shapes_and_splits():
    train, val = (mono(["a", "a b", "a b c"], batch_size=size) for size in (2, 1))
    iterator = tfseq.TrainTestDataIterator(train, val)

    @tf.function
    def step(batch):
        return batch.batch_size, tf.reduce_sum(batch.length), tf.shape(batch["text_ids"])[1]

    batches = [*iterator.get_train_iterator(), *iterator.get_val_iterator()]
    results = [plain(list(step(batch))) for batch in batches]
    assert results == [[2, 7, 4], [1, 5, 5], [1, 3, 3], [1, 4, 4], [1, 5, 5]]
    assert step.experimental_get_tracing_count() == 1


def test_reading_inside_a_function_is_refused(train):
    with pytest.raises(RuntimeError, match=r"outside the tf\.function"):
        tf.function(tfseq.DataIterator(train).get_next)()


def test_batch():
    batch = tfseq.DataIterator(mono(["é a", "b"], {"bos_token": ""})).get_next()
    assert batch.as_str() == [["é", "a", "<EOS>"], ["b", "<EOS>"]]
    assert list(batch.keys()) == list(dict(batch)) == ["text", "text_ids", "length"]
    assert all(isinstance(value, tf.Tensor) for value in batch.values())
    assert "length" in batch
    with pytest.raises(AttributeError, match="text_id"):
        _ = batch.text_id


def test_plain_datasets():
    iterator = tfseq.DataIterator({"n": tf.data.Dataset.range(3).filter(lambda n: n > 0)})
    assert plain(list(iterator)) == [1, 2]
    with pytest.raises(TypeError, match="unknown"):
        len(iterator)


def test_bad_arguments(train):
    for make, message in [
        (lambda: tfseq.DataIterator([]), "empty"),
        (lambda: tfseq.DataIterator([train, train]), "unique"),
        (lambda: tfseq.DataIterator({"a": 3}), "must be a builder"),
        (lambda: iter(tfseq.DataIterator({"a": train, "b": train})), "Name a dataset"),
        (tfseq.TrainTestDataIterator, "At least one"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
