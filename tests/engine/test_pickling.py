"""Builders and their batches travel to other processes as pickles."""

import copy
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import batches, column, mono, numbered, of_lengths, text, write

import tfseq


def travelled(thing):
    return pickle.loads(pickle.dumps(thing))


def test_a_drawn_seed_travels_and_the_corpus_does_not():
    data = mono(of_lengths([9] * 20_000), shuffle=True, outputs=["example_id"])
    assert len(pickle.dumps(data)) < 5000
    other = travelled(data)
    assert type(other) is tfseq.MonoTextData
    assert other.hparams.todict() == data.hparams.todict()
    assert column(other.batches(3)) == column(data.batches(3))


def test_batches_travel_after_they_were_read():
    share = numbered(30, batch_size=4, seed=5).batches(2, start=1, shard=(1, 2))
    expected = batches(share)
    assert batches(travelled(share)) == expected


def test_a_mixture_travels_with_builders_and_dicts():
    entry = {"type": "MonoTextData", "dataset": text(of_lengths(range(9)), name="b")}
    data = tfseq.MixedData({"builders": [mono(["a", "b c"], shuffle=True), entry]})
    other = travelled(data)
    assert batches(other.batches(1)) == batches(data.batches(1))
    assert batches(other.builders[1].batches()) == batches(data.builders[1].batches())


def test_relative_paths_hold_in_another_folder():
    data = tfseq.MonoTextData({"dataset": text(["a b"]) | {"files": Path("te*.txt")}})
    content = pickle.dumps(data)
    write("elsewhere/text.txt", ["c"])
    os.chdir("elsewhere")
    assert column(pickle.loads(content).batches(), "text_ids") == [[[1, 4, 5, 2]]]


@pytest.mark.parametrize("view", [np.s_[:], np.s_[7:500:3, ::-1]], ids=["whole", "strided"])
def test_a_mapped_array_travels_as_its_file_name(view):
    values = np.arange(100_000).reshape(1000, 100)
    np.save("values.npy", values)
    dataset = {"data_type": "array", "arrays": np.load("values.npy", mmap_mode="r")[view]}
    data = tfseq.MultiAlignedData({"datasets": [dataset], "shuffle": False, "batch_size": 1000})
    assert len(pickle.dumps(data)) < 5000
    np.testing.assert_array_equal(travelled(data).batches()[0]["values"], values[view])


def test_what_was_written_to_a_private_mapping_travels():
    np.save("values.npy", np.zeros((1, 2), int))
    values = np.load("values.npy", mmap_mode="c")
    values[0, 1] = 7
    data = tfseq.MultiAlignedData({"datasets": [{"data_type": "array", "arrays": values}]})
    assert column(travelled(data).batches(), "values") == [[[0, 7]]]


def test_randomly_drawn_word_vectors_stay_the_same():
    init = {"file": write("glove.txt", ["a 1 2"]), "dim": 2, "read_fn": "load_glove"}
    data = mono(["a"], {"embedding_init": init})
    np.testing.assert_array_equal(travelled(data).embedding_init_value, data.embedding_init_value)


def test_changed_files_are_refused():
    content = pickle.dumps(mono(["a", "b"]))
    write("text.txt", ["a", "c"])
    with pytest.raises(tfseq.DataError, match="pickled builder is for other data: 'dataset' has"):
        pickle.loads(content)


def test_a_shallow_copy_reads_no_file():
    data = mono(["a"])
    os.remove("text.txt")
    assert column(copy.copy(data).batches(), "length") == [[3]]


@pytest.mark.tensorflow
@pytest.mark.parametrize("route", ["planned", "streamed"])
def test_a_builder_travels_after_tensorflow_has_read_it(route):
    data = numbered(20, batch_size=8, route=route)
    list(data.dataset)
    other = travelled(data)
    assert column(other.epoch(4)) == column(data.epoch(4))
    if route == "planned":
        assert column(other.dataset) == column(data.epoch(1))
