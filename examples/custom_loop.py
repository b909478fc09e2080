"""Train, validate and test a classifier in a loop of one's own."""

import tempfile

import tensorflow as tf
from reviews import write_reviews

import tfseq


def main():
    with tempfile.TemporaryDirectory() as folder:
        splits = {name: tfseq.build(hparams) for name, hparams in write_reviews(folder).items()}
    iterator = tfseq.TrainTestDataIterator(**splits)
    word_scores = tf.Variable(tf.zeros((splits["train"].vocab(0).size, 2)))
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
    main()
