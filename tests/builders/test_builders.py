import pytest
from helpers import batches, mono, text, write

import tfseq


def paired(source=None, target=None, **top):
    sides = {
        "source_dataset": text(["a b", "c"], name="src", **source or {}),
        "target_dataset": text(["d", "e f g"], "defg", name="tgt", **target or {}),
    }
    return tfseq.PairedTextData(sides | {"shuffle": False} | top)


def multi(*datasets, **top):
    return tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False, **top})


def named(name, **keys):
    return text(["a b c"], name=name, data_name=name, **keys)


def label(**keys):
    return {"files": write("label.txt", ["7"]), "data_type": "int", **keys}


def embedding():
    return {"file": write("e.txt", ["a 1 2"]), "dim": 2, "read_fn": "load_glove"}


def test_mono_members():
    data = mono(["a", "b c"], {"data_name": "x"}, batch_size=5, num_epochs=2, max_dataset_size=1)
    assert (data.name, data.batch_size, data.num_epochs) == ("mono_text_data", 5, 2)
    assert data.list_items() == [data.text_name, data.text_id_name, data.length_name]
    assert data.list_items() == ["x_text", "x_text_ids", "x_length"]
    assert (data.dataset_size(), data.vocab.size, data.embedding_init_value) == (2, 12, None)
    assert batches(tfseq.MonoTextData(data.hparams).dataset) == batches(data.dataset)
    with pytest.raises(ValueError, match="variable_utterance"):
        _ = data.utterance_cnt_name


def test_paired_members():
    data = paired({"embedding_init": embedding()}, {"data_name": None, "variable_utterance": True})
    assert [vocab.size for vocab in data.vocab] == [12, 8]
    assert (data.source_text_id_name, data.target_text_id_name) == ("source_text_ids", "text_ids")
    assert (data.target_utterance_cnt_name, data.length_name) == ("utterance_cnt", "length")
    source, target = data.embedding_init_value()
    assert (source[4].tolist(), target) == ([1, 2], None)


def test_a_shared_vocabulary_is_one_object_if_the_markers_agree():
    same, other = paired(target={"vocab_share": True}), {"vocab_share": True, "eos_token": "#"}
    assert same.source_vocab is same.target_vocab
    source, target = paired(target=other).vocab
    assert (source.eos_token, target.eos_token, target.size) == ("<EOS>", "#", 12)


def test_multi_aligned_members():
    data = multi(named("x", embedding_init=embedding()), label(data_name="y"))
    assert data.vocab("x") is data.vocab(0)
    assert data.embedding_init_value("x").word_vecs[4].tolist() == [1, 2]
    names = (data.text_name, data.text_id_name, data.length_name, data.utterance_cnt_name)
    assert [name("x") for name in names] == ["x_text", "x_text_ids", "x_length", None]
    assert [member("y") for member in (*names, data.vocab)] == [None] * 5
    assert (data.data_name("x"), data.data_name(1)) == (None, "y")
    assert data.hparams.datasets[0].delimiter == " "
    assert batches(tfseq.MultiAlignedData(data.hparams).dataset) == batches(data.dataset)
    for unknown in ("z", 2):
        with pytest.raises(ValueError, match="not found"):
            data.vocab(unknown)


def test_one_unnamed_scalar():
    assert batches(multi(label()).dataset) == [{"data": [7]}]


def test_a_scalar_may_take_the_name_of_an_extra_key():
    assert batches(multi(label(data_name="example_id")).dataset) == [{"example_id": [7]}]


def test_chains_of_sharing():
    data = multi(
        named("x", processing_share_with=2),
        named("y", vocab_share_with=0, eos_token="#"),
        named("z", vocab_share_with=1, bos_token="", max_seq_length=1),
        outputs=["x_text", "y_text", "z_text_ids"],
    )
    expected = {"x_text": [["a", "<EOS>"]], "y_text": [["<BOS>", "a", "b", "c", "#"]]}
    assert batches(data.dataset) == [expected | {"z_text_ids": [[4, 2]]}]


def test_static_makers():
    dataset = named("x", embedding_init=embedding())
    vocab = tfseq.MonoTextData.make_vocab(dataset)
    ids = vocab.token_to_id_map_py
    source, target = tfseq.PairedTextData.make_vocab(dataset, {"vocab_share": True})
    vocabs = tfseq.MultiAlignedData.make_vocab([dataset, label()])
    assert (source is target, source.size, vocabs[0].size, vocabs[1]) == (True, 12, 12, None)
    made = [
        tfseq.MonoTextData.make_embedding(dataset, ids),
        tfseq.MonoTextData.make_embedding(embedding(), ids),
        *tfseq.PairedTextData.make_embedding(embedding(), ids, emb_init_share=True),
        tfseq.MultiAlignedData.make_embedding([dataset, label()], vocabs)[0],
    ]
    assert [each.word_vecs[4].tolist() for each in made] == [[1, 2]] * 5


def test_unequal_files_are_refused_with_both_counts():
    with pytest.raises(ValueError, match=r"src\.txt\) has 2 lines .*short\.txt\) has 1 lines"):
        paired(target={"files": write("short.txt", ["d"])})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: paired(batchsize=1), r"'batchsize'.*'batch_size'"),
        (lambda: paired({"vocab_fil": ""}), r"'source_dataset\.vocab_fil'.*\.vocab_file'"),
        (
            lambda: multi(label(), named("x", embedding_init={"dims": 1})),
            r"'datasets\[1\]\.embedding_init\.dims'.*'datasets\[1\]\.embedding_init\.dim'",
        ),
        (lambda: paired(batch_size=0), "'batch_size'"),
        (lambda: paired(num_epochs=-2), "'num_epochs'"),
        (lambda: paired(seed="x"), "'seed'"),
        (lambda: paired(cache_dir=True), "'cache_dir'"),
        (lambda: paired(bucket_boundaries=[8, 5]), "'bucket_boundaries' must be in rising"),
        (lambda: paired(bucket_boundaries=[5], bucket_batch_sizes=[1]), "'bucket_batch_sizes'"),
        (lambda: paired(outputs=["source_ids"]), "nearest is 'source_"),
        (lambda: paired(outputs="source_text"), "'outputs' must be a non-empty list"),
        (lambda: paired({"files": []}), r"'source_dataset\.files'"),
        (lambda: paired({"vocab_file": ""}), r"'source_dataset\.vocab_file' is required"),
        (lambda: paired({"compression_type": "RAR"}), "compression_type"),
        (lambda: paired({"length_filter_mode": "cut"}), "length_filter_mode"),
        (lambda: paired({"max_seq_length": 2.5}), "max_seq_length"),
        (lambda: paired({"delimiter": "\n"}), "delimiter"),
        (lambda: paired({"pad_to_max_seq_length": True}), "needs 'source_dataset.max_seq_length'"),
        (lambda: paired({"data_name": "target"}), "data_name' repeats"),
        (lambda: paired(target={"embedding_init_share": True}), "needs 'target_dataset.vocab_sh"),
        (
            lambda: paired(
                target={"processing_share": 1, "pad_to_max_seq_length": 1, "max_seq_length": 1}
            ),
            "does not truncate",
        ),
        (lambda: multi(), "'datasets'"),
        (lambda: multi("a.txt"), r"'datasets\[0\]' must be a dict"),
        (lambda: multi(label(data_type="sound")), r"'datasets\[0\]\.data_type'"),
        (lambda: multi(label(), label()), "repeats"),
        (lambda: multi(named("x"), label(data_name="x_length")), "'x_length' occurs twice"),
        (lambda: multi(label(), bucket_boundaries=[3]), "'bucket_boundaries' needs"),
        (lambda: multi(named("x", vocab_share_with=1), named("y")), "an earlier text dataset"),
        (lambda: multi(label(), named("y", vocab_share_with=0)), "an earlier text dataset"),
        (lambda: multi(named("x", processing_share_with=0)), "leads back"),
        (
            lambda: multi(named("x"), named("y", vocab_share_with=0, embedding_init_share_with=0)),
            "has no embedding",
        ),
    ],
)
def test_bad_hparams_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ({"seed": 2**70}, r"'seed' must be a whole number below 2\*\*63"),
        ({"batching": {"max_tokens": 9}}, "'batching.max_tokens' needs 'batching.type' to be 'tok"),
        ({"batch_transformations": ["log_mel"]}, "audio or features, and there is none"),
        ({"batch_transformations": [lambda batch: batch]}, r"\[0\]' is called with two arguments"),
    ],
)
def test_a_slip_is_named_for_what_it_is(top, message):
    with pytest.raises(ValueError, match=message):
        mono("a b\n", **top).epoch(0)


def test_a_missing_device_is_warned_of():
    with pytest.warns(UserWarning, match="TensorFlow sees no TPU"):
        mono("a b\n", device="/TPU:0", outputs=["text_ids"]).epoch(0)
