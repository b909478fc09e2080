"""Train and evaluate on several workers, and go on after a kill, on any number of them.

python examples/multi_worker.py CHECKPOINT_FOLDER [--steps N]    on reviews that it makes up
python examples/multi_worker.py CHECKPOINT_FOLDER --train TABLE --text COLUMN --label COLUMN

A run goes on from what it finds in the folder.

Start it once on each worker, with TF_CONFIG set as MultiWorkerMirroredStrategy wants it and one
device in view. Without TF_CONFIG it runs alone. Every worker must see the folder and the tables.
TensorFlow's servers listen on every interface and ask for no password: use a trusted network.
"""

import os
import tempfile

import tensorflow as tf
from absl import app, flags
from labelled_texts import hparams_from_flags, made_up_hparams, sizes_of

import tfseq

STEPS = flags.DEFINE_integer("steps", 60, "Stop once so many steps are done.")


def train_and_test(checkpoint_folder, total_steps, write_hparams=made_up_hparams):
    strategy = tf.distribute.get_strategy()
    shard = (0, 1)
    if "TF_CONFIG" in os.environ:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        shard = (strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync)

    with tempfile.TemporaryDirectory() as folder:
        hparams = write_hparams(folder) | {
            "batching": {"type": "tokens", "max_tokens": 400},  # over all workers
            "outputs": ["text_ids", "mask", "label", "example_weight"],
        }
        hparams["split_overrides"]["train"] = {"num_epochs": -1}
        train, test = (tfseq.build(hparams | {"split": name}) for name in ("train", "test"))
    iterator = tfseq.DataIterator(train, shard=shard)

    with strategy.scope():
        word_scores = tf.Variable(tf.zeros(sizes_of(train)))
    steps = tf.Variable(0)
    checkpoint = tf.train.Checkpoint(word_scores=word_scores, steps=steps, data=iterator)
    manager = tf.train.CheckpointManager(checkpoint, checkpoint_folder, max_to_keep=1)
    manager.restore_or_initialize()

    def logits_and_losses(batch):
        mask = tf.cast(batch["mask"], tf.float32)[..., None]
        logits = tf.reduce_sum(tf.gather(word_scores, batch["text_ids"]) * mask, axis=1)
        return logits, tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], logits)

    def over_workers(value):
        return tf.distribute.get_replica_context().all_reduce("SUM", value)

    def gradient_of(batch):
        weights = batch["example_weight"]  # 0 in the rows that even the workers out
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(logits_and_losses(batch)[1] * weights)
        gradient = tf.convert_to_tensor(tape.gradient(loss, word_scores))
        return gradient / over_workers(tf.reduce_sum(weights))

    def sums_of(batch):
        """The number of examples, their total loss, and how many are classified rightly."""
        logits, losses = logits_and_losses(batch)
        are_right = tf.cast(tf.argmax(logits, 1, tf.int32) == batch["label"], tf.float32)
        return tf.linalg.matvec([tf.ones_like(losses), losses, are_right], batch["example_weight"])

    @tf.function
    def train_step(batch):
        gradients = strategy.run(gradient_of, (dict(batch),))
        word_scores.assign_sub(0.5 * strategy.reduce("SUM", gradients, axis=None))

    @tf.function
    def test_step(batch):
        return strategy.reduce("SUM", strategy.run(sums_of, (dict(batch),)), axis=None)

    print(f"Starting at step {steps.numpy()}")
    while steps < total_steps:
        train_step(iterator.get_next())
        steps.assign_add(1)
        if steps % 10 == 0 and shard[0] == 0:  # the position is the same for all
            manager.save()

    # All workers have the same number of batches, so none waits for ever in a reduction.
    count, loss, right = sum(map(test_step, tfseq.DataIterator(test, shard=shard))).numpy()
    print(f"{count:.0f} test examples, loss: {loss / count:.6f}, accuracy: {right / count:.1%}")


def main(argv):
    if len(argv) != 2:
        raise app.UsageError("Give one folder for the checkpoints.", exitcode=2)
    train_and_test(argv[1], STEPS.value, hparams_from_flags)


if __name__ == "__main__":
    app.run(main)
