"""Train, validate and test a classifier in a loop of one's own.

python examples/custom_loop.py    on reviews that it makes up
python examples/custom_loop.py --train TABLE [--val TABLE] --text COLUMN --label COLUMN
"""

import tempfile

import tensorflow as tf
from absl import app
from labelled_texts import hparams_from_flags, sizes_of

import tfseq


def main(argv):
    if len(argv) > 1:
        raise app.UsageError("Name a table with --train.", exitcode=2)
    with tempfile.TemporaryDirectory() as folder:
        splits = tfseq.build_splits(hparams_from_flags(folder))
    iterator = tfseq.TrainTestDataIterator(**splits)
    word_scores = tf.Variable(tf.zeros(sizes_of(splits["train"])))
    optimizer = tf.keras.optimizers.Adam(0.05)

    def logits_of(batch):
        scores = tf.gather(word_scores, batch.text_ids)
        return tf.reduce_sum(scores * tf.cast(batch.mask, tf.float32)[..., None], axis=1)

    @tf.function
    def train_step(batch):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(batch.label, logits_of(batch))
            loss = tf.reduce_mean(losses)
        optimizer.apply_gradients([(tape.gradient(loss, word_scores), word_scores)])

    @tf.function
    def are_right(batch):
        return tf.argmax(logits_of(batch), axis=1, output_type=tf.int32) == batch.label

    def accuracy(batches):
        return tf.concat([are_right(batch) for batch in batches], 0).numpy().mean()

    for epoch in range(3):
        iterator.switch_to_train_data()
        for batch in iterator:
            train_step(batch)
        print(f"Epoch {epoch}, validation accuracy: {accuracy(iterator.get_val_iterator()):.1%}")
    print(f"Test accuracy: {accuracy(iterator.get_test_iterator()):.1%}")


if __name__ == "__main__":
    app.run(main)
