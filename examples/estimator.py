"""Train and evaluate a classifier with tf.estimator, which TensorFlow has up to version 2.15."""

import tempfile

import tensorflow as tf
from reviews import write_reviews

import tfseq

v1 = tf.compat.v1


def model_fn(features, labels, mode, params):
    word_scores = v1.get_variable("word_scores", (params["vocab_size"], 2))
    mask = tf.cast(features["mask"], tf.float32)[..., None]
    logits = tf.reduce_sum(tf.gather(word_scores, features["ids"]) * mask, axis=1)
    classes = tf.argmax(logits, axis=1)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions=classes)
    loss = v1.losses.sparse_softmax_cross_entropy(labels, logits)
    return tf.estimator.EstimatorSpec(
        mode,
        loss=loss,
        train_op=v1.train.AdamOptimizer(0.05).minimize(loss, v1.train.get_global_step()),
        eval_metric_ops={"accuracy": v1.metrics.accuracy(labels, classes)},
    )


def main(folder):
    splits = write_reviews(folder)
    splits["train"]["num_epochs"] = -1
    input_fn = tfseq.make_train_test_input_fn(
        **splits, x={"ids": "text_ids", "mask": "mask"}, y="label"
    )
    params = {"vocab_size": tfseq.Vocab(f"{folder}/vocab.txt").size, "batch_size": 50}
    estimator = tf.estimator.Estimator(model_fn, f"{folder}/model", params=params)
    metrics, _ = tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(input_fn, max_steps=200),
        tf.estimator.EvalSpec(input_fn, steps=None),
    )
    print(f"Validation accuracy: {metrics['accuracy']:.1%}")
    print(f"Predicted {len(list(estimator.predict(input_fn)))} test lines")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
