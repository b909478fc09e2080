"""Train a small Transformer on packed conversations, and let it answer.

python examples/chat.py                 on conversations that it makes up
python examples/chat.py --chats FILE    on a file of yours, with a column `messages`

With --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct it uses that model's tokenizer and template.
The file may also be given without its flag. This needs the `subwords` extra.
"""

import random
import sys

import keras
import numpy as np
from absl import app, flags
from keras import layers, ops

import tfseq

CHATS = flags.DEFINE_string("chats", None, "A table of conversations, such as JSON Lines.")
TOKENIZER = flags.DEFINE_string("tokenizer", "bytes", "A folder or hub name with a chat template.")
LENGTH = flags.DEFINE_integer("length", 160, "The tokens in a row.", lower_bound=2)
EPOCHS = flags.DEFINE_integer("epochs", 5, "How many epochs to train for.", lower_bound=1)
QUESTIONS = flags.DEFINE_multi_string("ask", ["Colour of snow?", "Colour of grass?"], "Repeatable.")

WIDTH = 64
LONGEST_ANSWER = 30
TEACHER_FORCING = (("input_ids", "segment_ids", "positions"), "label_ids", "label_weights")
TEMPLATE = (
    "{% for m in messages %}{{ bos_token }}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant: {% endif %}"
)
COLOURS = {
    "snow": "White",
    "grass": "Green",
    "coal": "Black",
    "the sky": "Blue",
    "butter": "Yellow",
}


def made_up_conversations(count):
    rng = random.Random(0)
    for _ in range(count):
        messages = []
        for thing in rng.sample(list(COLOURS), rng.choice([1, 2, 2, 2, 3])):
            question = rng.choice(["Colour of {}?", "And {}?", "How does {} look?"]).format(thing)
            messages.append({"role": "user", "content": question})
            messages.append({"role": "assistant", "content": f"{COLOURS[thing]}."})
        yield messages


def read_splits(origin):
    dataset = origin | {
        "tokenizer": TOKENIZER.value,
        "chat_template": TEMPLATE if TOKENIZER.value == "bytes" else True,
        "train_on": "assistant",
        "max_seq_length": LENGTH.value,
    }
    return tfseq.build_splits(
        {
            "type": "MonoTextData",
            "dataset": dataset,
            "splits": {"train": 0.9, "val": 0.1},
            "batching": {"type": "packed", "length": LENGTH.value},
            "batch_size": 8,
            "seed": 0,
        }
    )


def make_model(vocab_size):
    ids, segments, positions = inputs = [keras.Input((None,), dtype="int32") for _ in range(3)]
    x = layers.Embedding(vocab_size, WIDTH)(ids) + layers.Embedding(LENGTH.value, WIDTH)(positions)
    # A step sees the earlier steps of its own conversation, and none of the row's others.
    same_conversation = ops.equal(segments[:, :, None], segments[:, None, :])
    for _ in range(2):
        attention = layers.MultiHeadAttention(4, WIDTH // 4)
        attended = attention(x, x, attention_mask=same_conversation, use_causal_mask=True)
        x = layers.LayerNormalization()(x + attended)
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(WIDTH, "relu")(x)))
    model = keras.Model(tuple(inputs), layers.Dense(vocab_size)(x))
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(3e-3), loss, weighted_metrics=["accuracy"])
    return model


def answer(model, encoder, question):
    """Decode greedily. The encoder has put the template's generation prompt after the question."""
    ids = encoder(text=question)["text_ids"][0].tolist()
    prompt_length, end = len(ids), encoder.vocab().eos_token_id
    while len(ids) < min(prompt_length + LONGEST_ANSWER, LENGTH.value):
        row = np.array([ids])
        logits = model((row, np.ones_like(row), np.arange(len(ids))[None]))
        ids.append(int(ops.argmax(logits[0, -1])))
        if ids[-1] == end:
            break
    return encoder.decode(ids[prompt_length:])


def main(argv):
    files = [CHATS.value, *argv[1:]] if CHATS.value else argv[1:]
    if len(files) > 1:
        raise app.UsageError("Give one file of conversations or none.", exitcode=2)
    splits = read_splits({"files": files} if files else {"values": [*made_up_conversations(500)]})
    train, val = splits["train"], splits["val"]
    print(train.report(), end="\n\n")

    keras.utils.set_random_seed(0)
    model = make_model(train.vocab.size)
    history = model.fit(
        train.for_keras(*TEACHER_FORCING),
        validation_data=val.for_keras(*TEACHER_FORCING),
        epochs=EPOCHS.value,
        shuffle=False,  # Keras cannot shuffle a dataset, and tfseq has done it
        verbose=1 if sys.stdout.isatty() else 2,  # a progress bar, or a line for each epoch
    )
    print(f"\nHeld-out accuracy: {history.history['val_accuracy'][-1]:.1%} of the answers' tokens")
    encoder = train.encoder(outputs=["text_ids"])
    for question in QUESTIONS.value:
        print(f"{question} -> {answer(model, encoder, question)!r}")


if __name__ == "__main__":
    app.run(main)
