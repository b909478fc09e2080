import numpy as np
import pytest
from helpers import batches, flat, mono, numbered, text, write

import tfseq

LINES = ["a b c d e f g h unknown " * 20, "a b"] * 100
VOCAB = {"vocab": [*"abcdefgh", "<MASK>", *map(str, range(90))]}


def keep_seeds(batch, seeds):
    return batch | {"seeds": seeds}


def test_seeds_follow_from_seed_epoch_step_and_global_row():
    def build(seed):
        return numbered(
            12, batch_size=4, seed=seed, outputs=["seeds"], batch_transformations=[keep_seeds]
        )

    data = build(0)
    whole = flat(data.batches(1), "seeds")
    assert flat(build(0).epoch(1, start=1), "seeds") == whole[4:]
    assert flat(data.batches(1, shard=(1, 2)), "seeds") == [
        s for i, s in enumerate(whole) if i % 4 > 1
    ]
    others = flat(data.batches(0), "seeds") + flat(build(1).batches(1), "seeds")
    assert len(set(map(tuple, whole + others))) == 36
    assert (data.list_items(), data.report().route, len(data.dataset)) == (["seeds"], "planned", 3)


def arrays(keys, *transformations, epoch=0, shard=(0, 1)):
    data = mono(
        LINES, VOCAB, batch_size=200, seed=0, outputs=keys, batch_transformations=transformations
    )
    [batch] = data.batches(epoch, shard=shard)
    return [batch[key] for key in keys]


def test_word_dropout():
    keys = ["text_ids", "input_ids", "label_ids"]
    dropout = {"type": "word_dropout", "kwargs": {"rate": 0.3}}
    ids, _, labels = arrays(keys)
    dropped, inputs, new_labels = arrays(keys, dropout)
    assert set(dropped[dropped != ids]) == {3}
    assert (dropped[ids < 4] == ids[ids < 4]).all()
    assert np.mean(dropped[ids >= 4] == 3) == pytest.approx(0.3, abs=0.02)
    assert (new_labels == labels).all()
    assert (inputs == dropped * (labels > 0)).all()
    assert (arrays(keys, dropout, shard=(1, 2))[0] == dropped[100:]).all()
    assert (arrays(keys, dropout, epoch=1)[0] != dropped).any()


def test_masked_lm():
    [ids] = arrays(["text_ids"])
    masked, labels, weights = arrays(["text_ids", "mlm_labels", "mlm_weights"], tfseq.masked_lm)
    picked = weights == 1
    assert (labels == ids).all()
    assert (masked[~picked] == ids[~picked]).all()
    assert not picked[ids < 4].any()
    assert picked[ids >= 4].mean() == pytest.approx(0.15, abs=0.015)
    assert np.mean(masked[picked] == 12) == pytest.approx(0.8, abs=0.03)
    assert np.mean(masked[picked] == ids[picked]) == pytest.approx(0.1, abs=0.03)
    assert 4 <= masked[picked].min() < 90 < masked[picked].max() < 103


def test_for_keras_takes_added_keys_and_moves_on_an_epoch():
    data = mono(LINES[:2], VOCAB | {"data_name": "x"}, batch_transformations=["masked_lm"])
    view = data.for_keras({"x_text_ids": "x_text_ids"}, "x_mlm_labels", "x_mlm_weights")
    for epoch in range(2):
        inputs = [x for x, _, _ in view]
        assert flat(inputs, "x_text_ids") == flat(data.batches(epoch), "x_text_ids")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("masked_lm", "'<MASK>' is not in"),
        ({"type": "word_dropout", "kwargs": {"rat": 1}}, r"\[0\]\.kwargs.*'rat'"),
        ({"type": "word_dropout", "kwargs": {"rate": 2}}, "from 0 to 1"),
        ({"type": "word_dropout", "kwargs": {"data_name": "y"}}, "there is no 'y'"),
        ("word_dropot", "The ready ones are word_dropout"),
        (lambda batch, seeds: 1, "must return a dict"),
    ],
)
def test_bad_entries(entry, message):
    with pytest.raises(ValueError, match=message):
        batches(mono(["a"], batch_transformations=[entry]).dataset)


@pytest.mark.parametrize(
    "line",
    [
        "batch_transformations: [os.mkdir]",
        "batch_transformations: [{type: os.mkdir}]",
        "bucket_length_fn: os.mkdir",
        "  other_transformations: [os.mkdir]",
    ],
)
def test_a_file_names_only_ready_functions(line):
    text(["a"])
    content = f"type: MonoTextData\ndataset:\n  files: text.txt\n  vocab_file: text.vocab\n{line}"
    with pytest.raises(ValueError, match="allow_code"):
        tfseq.build(write("h.yaml", content))
