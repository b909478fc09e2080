import pytest
import tensorflow as tf
from helpers import batches, column, flat, mono, plain, text

import tfseq

v1 = tf.compat.v1
BOTH_ROUTES = pytest.mark.parametrize("route", ["planned", "streamed"])


def splits(route):
    train = mono(["a", "b", "c"], {"name": "train"}, batch_size=1, route=route)
    return {"train": train, "test": mono(["d e"], {"name": "test"}, route=route)}


@BOTH_ROUTES
def test_switching_restarts(route):
    with tf.Graph().as_default():
        iterator = tfseq.TrainTestDataIterator(**splits(route))
        ids = iterator.get_next()["text_ids"]
        with v1.train.MonitoredSession() as sess:  # which closes the graph
            for _ in range(2):
                iterator.switch_to_train_data(sess)
                assert [plain(sess.run(ids)) for _ in range(2)] == [[[1, 4, 2]], [[1, 5, 2]]]
                iterator.switch_to_dataset(sess, "test")
                assert plain(sess.run(ids)) == [[1, 7, 8, 2]]
                with pytest.raises(tf.errors.OutOfRangeError):
                    sess.run(ids)
            with pytest.raises(ValueError, match="pass the session"):
                iterator.switch_to_train_data()


@BOTH_ROUTES
def test_handles_keep_their_places(route):
    made_outside = splits(route)
    with tf.Graph().as_default(), v1.Session() as sess:
        iterator = tfseq.TrainTestFeedableDataIterator(**made_outside)
        word = made_outside["train"].vocab.map_ids_to_tokens(iterator.get_next()["text_ids"][0, 1])
        sess.run(v1.tables_initializer())
        iterator.initialize_dataset(sess)
        train, test = iterator.get_train_handle(sess), iterator.get_test_handle(sess)
        words = [sess.run(word, {iterator.handle: handle}) for handle in (train, test, train)]
        iterator.restart_test_dataset(sess)
        words += [sess.run(word, {iterator.handle: handle}) for handle in (test, train)]
        assert plain(words) == ["a", "d", "b", "d", "c"]


def hparams(name="text", count=10, **top):
    dataset = text(["a"] * count, name=name)
    return {"type": "MonoTextData", "dataset": dataset, "outputs": ["example_id"], "seed": 0, **top}


def test_the_mode_picks_the_split_and_params_the_batch_size():
    input_fn = tfseq.make_train_test_input_fn(
        hparams("train", 5),
        test=hparams("test", 9, num_epochs=-1),
        x={"id": "example_id"},
        y="length",
    )
    assert [len(y) for _, y in input_fn("train", {"batch_size": 2})] == [2, 2, 1]
    assert column(input_fn("infer", {}), "id") == [list(range(9))]
    with pytest.raises(ValueError, match="Val data not provided"):
        input_fn("eval")


def test_an_input_fn_serves_several_graphs_and_moves_on():
    input_fn, orders = tfseq.make_input_fn(hparams()), []
    for _ in range(2):
        with tf.Graph().as_default(), v1.Session() as sess:
            iterator = v1.data.make_initializable_iterator(input_fn())
            sess.run(iterator.initializer)
            orders.append(plain(sess.run(iterator.get_next())["example_id"]))
    assert orders == [flat(tfseq.build(hparams()).batches(n)) for n in range(2)]


@BOTH_ROUTES
def test_replicas_share_each_global_batch(route):
    given = hparams(route=route)
    whole = flat(tfseq.make_input_fn(given)(params={"batch_size": 8}))
    pipelines = [
        column(
            tfseq.make_input_fn(given)(None, {"batch_size": 8}, tf.distribute.InputContext(2, i, 4))
        )
        for i in range(2)
    ]
    assert pipelines[0] == [whole[0:2], whole[2:4], whole[8:9], whole[9:10]]
    assert pipelines[1] == [whole[4:6], whole[6:8], [-1], [-1]]


def test_tf_distribute_can_call_an_input_fn():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    input_fn = tfseq.make_input_fn(hparams(count=4, shuffle=False))
    [batch] = strategy.distribute_datasets_from_function(input_fn)
    assert batches(strategy.experimental_local_results(batch)) == [
        {"example_id": [0, 1]},
        {"example_id": [2, 3]},
    ]
