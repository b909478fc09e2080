"""Train and evaluate a classifier with tf.estimator, which TensorFlow has up to version 2.15.

python examples/estimator.py    on reviews that it makes up
python examples/estimator.py --train TABLE [--val TABLE] --text COLUMN --label COLUMN
"""

import tempfile

import tensorflow as tf
from absl import app, flags
from labelled_texts import hparams_from_flags, sizes_of

import tfseq

STEPS = flags.DEFINE_integer("steps", 200, "How many batches to train on.", lower_bound=1)

v1 = tf.compat.v1


def model_fn(features, labels, mode, params):
    word_scores = v1.get_variable("word_scores", params["words_and_classes"])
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


def train_and_test(folder):
    hparams = hparams_from_flags(folder)
    hparams["split_overrides"]["train"] = {"num_epochs": -1}
    input_fn = tfseq.make_train_test_input_fn(
        hparams, hparams, hparams, x={"ids": "text_ids", "mask": "mask"}, y="label"
    )
    params = {"words_and_classes": sizes_of(tfseq.build(hparams)), "batch_size": 50}
    estimator = tf.estimator.Estimator(model_fn, f"{folder}/model", params=params)
    metrics, _ = tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(input_fn, max_steps=STEPS.value),
        tf.estimator.EvalSpec(input_fn, steps=None),
    )
    print(f"Validation accuracy: {metrics['accuracy']:.1%}")
    print(f"Predicted {len(list(estimator.predict(input_fn)))} test lines")


def main(argv):
    if len(argv) > 1:
        raise app.UsageError("Name a table with --train.", exitcode=2)
    tf.get_logger().setLevel("ERROR")  # an estimator logs each thing that it does
    with tempfile.TemporaryDirectory() as folder:
        train_and_test(folder)


if __name__ == "__main__":
    app.run(main)
