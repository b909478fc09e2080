"""The iterators' saved position."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    ROOT,
    batches,
    column,
    example,
    framed,
    mono,
    numbered,
    of_lengths,
    text,
    write,
    write_records,
)

import tfseq
from tfseq.plan.planner import Planner


def through_json(iterator):
    return json.loads(json.dumps(iterator.state_dict(), allow_nan=False))


def restored(state, data, kind=tfseq.DataIterator, **options):
    iterator = kind(data, **options)
    iterator.load_state_dict(state)
    return iterator


def state_of(data, **options):
    return through_json(tfseq.DataIterator(data, **options))


def noisy(batch, seeds):
    return batch | {"length": seeds[:, 0]}


@pytest.mark.parametrize(
    "hparams",
    [
        {},
        {"num_epochs": 3, "bucket_boundaries": [3, 7], "batch_transformations": [noisy]},
        {"num_epochs": 2, "partition_epoch": 2, "seq_ordering": "random"},
    ],
    ids=["plain", "spanning epochs", "in parts"],
)
def test_every_position_resumes_without_drift(hparams):
    """Without a seed, so the state has to bring it."""
    unbroken = tfseq.DataIterator(numbered(14, batch_size=4, **hparams))
    seen, stops = [], [(0, 0, through_json(unbroken))]
    for number in range(2):
        for batch in unbroken:
            seen += batches([batch])
            stops.append((number, len(seen), through_json(unbroken)))
        stops.append((number + 1, len(seen), through_json(unbroken)))
    seen += batches(unbroken.get_iterator())
    other = tfseq.DataIterator(numbered(14, batch_size=4, **hparams))
    for number, taken, state in stops:
        other.load_state_dict(state)
        assert through_json(other) == state, "saving twice over"
        other.switch_to_dataset()
        assert [b for _ in range(number, 3) for b in batches(other)] == seen[taken:]


def test_an_endless_run_resumes_late_without_planning_earlier_epochs(monkeypatch):
    def make():
        return numbered(12, batch_size=4, num_epochs=-1, seed=3)

    unbroken = tfseq.DataIterator(make())
    for _ in range(60):
        unbroken.get_next()
    state = through_json(unbroken)
    assert [state["datasets"]["data"][key] for key in ("seed", "epoch", "step")] == [3, 20, 0]
    expected = column(unbroken.get_next() for _ in range(7))

    planned, plan = [], Planner.plan_in_pass
    monkeypatch.setattr(Planner, "plan", None)
    data = make()
    monkeypatch.setattr(
        Planner,
        "plan_in_pass",
        lambda own, epoch, *rest: (
            planned.extend([epoch] * (own is data.route.planner)) or plan(own, epoch, *rest)
        ),
    )
    assert column(islice(restored(state, data), 7)) == expected
    assert min(planned) == 20


def test_a_checkpoint_holds_each_split_and_the_selection():
    def make():
        train, val = numbered(20, batch_size=3), numbered(6, batch_size=2)
        return tfseq.TrainTestDataIterator(train, val)

    unbroken, other = make(), make()
    unbroken.switch_to_train_data()
    unbroken.get_next()
    column(unbroken.get_val_iterator())
    path = tf.train.Checkpoint(data=unbroken).save("checkpoint")
    tf.train.Checkpoint(data=other).restore(path).assert_consumed()
    assert column(other.get_val_iterator()) == column(unbroken.get_val_iterator())
    assert column([other.get_next() for _ in range(6)]) == column(
        [unbroken.get_next() for _ in range(6)]
    )
    with pytest.raises(tf.errors.OutOfRangeError):
        other.get_next()


def test_feedable_datasets_keep_their_places_and_their_ends():
    data, kind = {"a": numbered(9, batch_size=2), "b": numbered(4)}, tfseq.FeedableDataIterator
    unbroken = kind(data)
    unbroken.get_next("a")
    column(unbroken.get_iterator("b"))
    other = restored(
        through_json(unbroken), {"a": numbered(9, batch_size=2), "b": numbered(4)}, kind
    )
    assert column(other.get_iterator("a")) == column(unbroken.get_iterator("a"))
    assert column(other.get_iterator("b")) == []
    for iterator in (unbroken, other):
        iterator.restart_dataset("b")
    assert column(other.get_iterator("b")) == column(unbroken.get_iterator("b"))


def test_a_pass_goes_on_after_an_interruption(monkeypatch):
    data = numbered(9, batch_size=2)
    iterator, expected = tfseq.DataIterator(data), column(data.batches())
    found = column([iterator.get_next()])
    with monkeypatch.context() as patch, pytest.raises(TypeError):  # noqa: PT012
        patch.setattr(tfseq.Batch, "__init__", None)
        iterator.get_next()
    assert found + column(iterator.get_next() for _ in range(4)) == expected


def test_paths_caches_tuning_and_spelt_out_defaults_do_not_count():
    lines = of_lengths(range(20))
    state = state_of(mono(lines, batch_size=3, bucket_boundaries=[5]))
    assert state["datasets"]["data"]["fingerprint"]["hparams"] == {
        "batch_size": 3,
        "bucket_boundaries": [5],
        "shuffle": False,
    }
    moved = text(lines[:7], name="elsewhere/a")
    moved["files"] = [moved["files"], write("elsewhere/b.txt", lines[7:])]
    tuning = {"cache_dir": "cache", "prefetch_buffer_size": 0, "num_parallel_calls": 2}
    same = {"batch_size": 3, "bucket_boundaries": (5,), "batching": {"pad_buckets": False}}
    data = tfseq.MonoTextData({"dataset": moved, "shuffle": False, **same, **tuning})
    assert len(column(restored(state, data), "length")) == 7


@pytest.mark.parametrize(
    ("lines", "dataset", "top", "message"),
    [
        (["a", "b x"], {}, {"batch_size": 2}, "'batch_size' was at its default and is now 2"),
        (["a", "b x"], {"max_seq_length": 1}, {}, "'dataset.max_seq_length' was at its default"),
        (["a", "b x"], {}, {"seed": 2}, "'seed' was 1 and is now 2"),
        (["a", "b x"], {}, {"batch_transformations": [noisy]}, r"is now \['noisy'\]"),
        (["a", "b x", "c"], {}, {}, "'dataset' had 2 examples and has 3"),
        (["a b", "x"], {}, {}, "'dataset' has other lengths"),
        (["a", "b y"], {}, {}, "'dataset' has other sampled values"),
        (["a", "b x"], {"vocab": "ba"}, {}, "'dataset' has other values"),
    ],
)
def test_a_state_from_elsewhere_is_refused_with_what_differs(lines, dataset, top, message):
    state = state_of(mono(["a", "b x"], seed=1))
    with pytest.raises((tfseq.DataError, tfseq.HParamsError), match=message):
        restored(state, mono(lines, dataset, **{"seed": 1} | top))


def of_type(**dataset):
    return tfseq.MultiAlignedData({"datasets": [dataset]})


def in_memory(mark):
    return of_type(data_type="array", arrays=[[1.0, mark if i == 1 else 0] for i in range(99)])


def in_place(mark):
    for i in range(3):
        np.save(f"{i}.npy", np.full((600, 2), mark))
    return of_type(data_type="array", files="*.npy")


def as_text(mark):
    return mono(["ab"[mark] if i == 1 else "c" for i in range(99)])


def as_scalars(mark):
    return of_type(data_type="int", data_name="n", files=write("n.txt", [5, mark, *range(97)]))


def as_records(mark):
    files = write_records("r.tfrecord", [example(n=mark), example(n=7)])
    return of_type(data_type="tf_record", files=files, feature_original_types={"n": ["int64"]})


@pytest.mark.parametrize("make", [in_memory, in_place, as_text, as_scalars, as_records])
def test_other_values_of_the_same_lengths_are_noticed(make):
    state = state_of(make(0))
    restored(state, make(0))
    with pytest.raises(tfseq.DataError, match=r"is for other data: .* has other (sampled )?values"):
        restored(state, make(1))


@pytest.mark.parametrize("path", sorted(ROOT.glob("hparams/*.yaml")), ids=lambda path: path.name)
def test_the_state_of_every_ready_file_is_small_and_survives_a_move(path):
    shutil.copytree(path.parent, "here")
    data = tfseq.build(f"here/{path.name}")
    if data.report().route == "planned":
        state = state_of(data)
        assert len(json.dumps(state)) < 3000
        shutil.move("here", "there")
        assert through_json(restored(state, tfseq.build(f"there/{path.name}"))) == state


def test_a_batching_strategy_counts():
    strategies = [{"batching_strategy": tfseq.TokenCountBatchingStrategy(n)} for n in (20, 30)]
    unbroken = tfseq.DataIterator(numbered(30), **strategies[0])
    reading = iter(unbroken)
    next(reading)
    state = through_json(unbroken)
    assert column(restored(state, numbered(30), **strategies[0]).get_iterator()) == column(reading)
    with pytest.raises(tfseq.HParamsError, match="batching_strategy"):
        restored(state, numbered(30), **strategies[1])


def test_what_cannot_be_resumed_says_so():
    for data, message in [
        (mono(["a"], route="streamed"), "'data' cannot be resumed: it is on the streamed route"),
        (tf.data.Dataset.range(3), "'data' cannot be resumed: it is a tf.data.Dataset"),
    ]:
        with pytest.raises(ValueError, match=message):
            state_of(data)
        with pytest.raises(ValueError, match=message):
            restored({}, data)
    with tf.Graph().as_default(), pytest.raises(ValueError, match="graph mode"):
        state_of(mono(["a"]))


def test_a_bad_state_is_refused_and_changes_nothing():
    data = framed([1, 2, 3])
    iterator, state = tfseq.DataIterator(data), state_of(data)

    def changed(**entries):
        return state | {"datasets": {"data": state["datasets"]["data"] | entries}}

    for bad, message in [
        ([], "no saved position"),
        (state | {"format": 2}, "has format 2"),
        (state | {"datasets": {"train": {}}}, r"of the datasets \['train'\]"),
        (changed(plan=0), "plan version 0"),
        (changed(step=-1), "its 'step' is -1"),
        (changed(epoch="3"), "its 'epoch' is '3'"),
        (changed(first_epoch=1), "out of range"),
        (changed(fingerprint={"data": {"x": 1}}), "damaged"),
    ]:
        with pytest.raises(tfseq.DataError, match=message):
            iterator.load_state_dict(bad)
    assert through_json(iterator) == state


def test_a_state_of_format_1_resumes():
    state = json.loads((ROOT / "tests/fixtures/position-1.json").read_text())
    hparams = {"batch_size": 4, "bucket_boundaries": [6], "num_epochs": 3}
    unbroken = column(numbered(30, seed=7, **hparams).dataset)
    assert column(restored(state, numbered(30, **hparams)).get_iterator()) == unbroken[10:]
