import io
import json
import pickle

import numpy as np
import pytest
from helpers import batches, flat, mono, text, write

import tfseq

LINES = ["the cat sat on the mat", "", "The  cats sat, 猫 ", "on a mat " * 4]
PIECES = ["the", "cat", "##s", "sat", "on", "mat", "a", ","]
SPECIAL = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "<en>"]
UNK, CLS, SEP, PAD, MASK, EN = range(8, 14)


def build(tokenizer, lines=LINES, dataset=None, **top):
    keys = {"files": write("t.txt", lines), "tokenizer": tokenizer, **(dataset or {})}
    return tfseq.MonoTextData({"dataset": keys, "shuffle": False, **top})


def rows(data, key="text_ids"):
    [batch] = batches(data.batches())
    return [row[:length] for row, length in zip(batch[key], batch["length"], strict=True)]


def word_pieces(before=("[CLS]",), after=("[SEP]",), special=SPECIAL, name="w.json", **changes):
    """A tokenizer.json in which id 0 is a word."""
    pytest.importorskip("tokenizers")
    ids = {piece: i for i, piece in enumerate([*PIECES, *special])}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    before_text, after_text = (
        [{"SpecialToken": {"id": token, "type_id": 0}} for token in side]
        for side in (before, after)
    )
    first, second = ({"Sequence": {"id": part, "type_id": 0}} for part in "AB")
    spec = {
        "version": "1.0",
        "added_tokens": [{"id": ids[t], "content": t, "special": True, **flags} for t in special],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [*before_text, first, *after_text],
            "pair": [first, second],
            "special_tokens": {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in special},
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
    return write(name, json.dumps(spec | changes))


def library_ids(path):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(path)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return [tokenizer.encode(line).ids for line in LINES]


def sentence_pieces(**options):
    library, model = pytest.importorskip("sentencepiece"), io.BytesIO()
    library.SentencePieceTrainer.train(
        sentence_iterator=iter([LINES[0], LINES[3], "cats"] * 5),
        model_writer=model,
        vocab_size=22,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return library.SentencePieceProcessor(model_file=write("s.model", model.getvalue()))


def test_bytes():
    data = build("bytes", ["aé", ""])
    assert flat(data.batches(), "text_ids") == [[1, 101, 199, 173, 2], [1, 2, 0, 0, 0]]
    assert rows(data, "text")[0] == ["<BOS>", "a", "<0xC3>", "<0xA9>", "<EOS>"]
    assert (data.vocab.size, data.report().unknown_rate) == (261, 0)
    assert data.vocab.decode(rows(build("bytes"))) == LINES
    assert data.vocab.decode([101, 199, 260]) == "a\ufffd<MASK>"


def test_keys_normalising_and_utterances_come_before_the_tokenizer():
    keys = {"keyed": True, "lowercase": True, "variable_utterance": True, "bos_token": ""}
    data = build("bytes", ["k AB ||| ||| C", "l"], keys)
    [batch] = batches(data.batches())
    assert data.vocab.decode(batch["text_ids"]) == [["ab", "c"], ["", ""]]
    assert (batch["length"], batch["utterance_cnt"]) == ([[3, 2], [0, 0]], [2, 0])


@pytest.mark.parametrize(
    ("options", "pad"), [({}, 2), ({"pad_id": 0, "unk_id": 2, "eos_id": 1, "bos_id": -1}, 0)]
)
def test_sentencepiece(options, pad):
    model = sentence_pieces(**options)
    data, markers = build("s.model"), {"add_bos": model.bos_id() >= 0, "add_eos": True}
    expected = model.encode(LINES, **markers)
    assert rows(data) == expected
    assert rows(data, "text") == [model.id_to_piece(row) for row in expected]
    padded = flat(data.batches(), "text_ids")
    assert padded[1][-1] == data.vocab.pad_token_id == pad
    assert data.vocab.decode(padded) == model.decode(expected)
    assert (data.vocab.size, data.vocab.unk_token_id) == (len(model), model.unk_id())
    plain = [i for row in model.encode(LINES) for i in row]
    assert data.report().unknown_rate == plain.count(model.unk_id()) / len(plain) > 0
    assert rows(build("s.model", dataset={"bos_token": "", "eos_token": ""})) == model.encode(LINES)
    assert pickle.loads(pickle.dumps(data.vocab)).decode(expected[0]) == LINES[0]


@pytest.mark.parametrize("cache_dir", [None, "cache"])
@pytest.mark.parametrize(
    "frame",
    [(["[CLS]"], ["[SEP]"]), ([], ["[SEP]"]), ([], []), (["[CLS]", "<en>"], ["<en>", "[SEP]"])],
)
def test_tokenizer_json_and_truncation(frame, cache_dir):
    path, (before, after) = word_pieces(*frame), map(len, frame)
    expected = library_ids(path)
    assert rows(build(path, cache_dir=cache_dir)) == expected
    data = build(path, dataset={"max_seq_length": 3}, cache_dir=cache_dir)
    cut = [row[: len(row) - after][: before + 3] + row[len(row) - after :] for row in expected]
    assert rows(data) == cut
    assert rows(data, "text") == [[[*PIECES, *SPECIAL][i] for i in row] for row in cut]
    assert data.report().cut == {"dataset.max_seq_length": 3}
    assert data.vocab.decode(cut) == ["the cat sat", "", "the cats", "on a mat"]


def test_the_vocabulary_is_the_tokenizers():
    data = build(word_pieces())
    vocab = data.vocab
    roles = [getattr(vocab, f"{role}_token_id") for role in ("pad", "bos", "eos", "unk")]
    assert (roles, vocab.special_tokens, vocab.size) == ([PAD, CLS, SEP, UNK], SPECIAL, 14)
    assert vocab.map_tokens_to_ids_py(["the", "dog"]).tolist() == [0, UNK]
    assert vocab.decode(rows(data)[2]) == "the cats sat, [UNK]"
    assert data.report().unknown_rate == 1 / 24


@pytest.mark.tensorflow
def test_a_tokenizer_in_tensorflow():
    data = build(word_pieces(), ["the cats", "dog"])
    assert data.vocab.map_tokens_to_ids(["the", "dog"]).numpy().tolist() == [0, UNK]
    assert flat(data.dataset, "text_ids") == [[CLS, 0, 1, 2, SEP], [CLS, UNK, SEP, PAD, PAD]]
    assert flat(data.dataset, "text")[0] == ["[CLS]", "the", "cat", "##s", "[SEP]"]


def test_teacher_forcing_and_packing_keep_id_0():
    keys = ["input_ids", "label_ids", "label_weights", "mask"]
    packed = {"type": "packed", "length": 9}
    data = build(word_pieces(), ["the the", "the"], batching=packed, batch_size=1, outputs=keys)
    assert batches(data.batches()) == [
        {
            "input_ids": [[CLS, 0, 0, PAD, CLS, 0, PAD, PAD, PAD]],
            "label_ids": [[0, 0, SEP, PAD, 0, SEP, PAD, PAD, PAD]],
            "label_weights": [[1, 1, 1, 0, 1, 1, 0, 0, 0]],
            "mask": [[True] * 7 + [False] * 2],
        }
    ]


def test_the_files_padding_names_the_pad_id_and_the_hparams_do_the_rest():
    padding = {"strategy": {"Fixed": 30}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": EN, "pad_type_id": 0, "pad_token": "<en>"}
    truncation = {"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    data = build(word_pieces(padding=padding, truncation=truncation))
    assert (rows(data), data.vocab.pad_token_id) == (library_ids(word_pieces()), EN)


@pytest.mark.parametrize(
    ("special", "dataset", "ids"),
    [
        (["[UNK]", "<end>"], {}, [[0, 1], [0, 9]]),
        (["[UNK]", "<end>"], {"eos_token": "<end>"}, [[0, 1, 9], [0, 9, 9]]),
        (
            ["[UNK]", "<end>", "<x>"],
            {"pad_token": "<x>", "bos_token": "<end>"},
            [[9, 0, 1], [9, 0, 10]],
        ),
        (["[UNK]"], {}, [[0, 1], [0, 9]]),
    ],
)
def test_tokenizers_without_markers_or_padding(special, dataset, ids):
    data = build(word_pieces([], [], special), ["the cat", "the"], dataset)
    assert flat(data.batches(), "text_ids") == ids
    assert data.vocab.decode(ids) == ["the cat", "the"]
    assert data.vocab.size == max(len(PIECES + special), 10)


def test_a_changed_tokenizer_is_not_served_from_the_cache():
    assert rows(build(word_pieces(), ["The"], cache_dir="c")) == [[CLS, 0, SEP]]
    assert rows(build(word_pieces(normalizer=None), ["The"], cache_dir="c")) == [[CLS, UNK, SEP]]


def test_paired_text_shares_a_tokenizer_named_in_a_file():
    word_pieces(name="sub/w.json")
    write("sub/t.txt", ["the"])
    content = """
        type: PairedTextData
        source_dataset: {files: t.txt, tokenizer: w.json}
        target_dataset: {files: t.txt, vocab_share: true}
    """
    data = tfseq.build(write("sub/h.yaml", content))
    [batch] = batches(data.batches())
    assert batch["source_text_ids"] == batch["target_text_ids"] == [[CLS, 0, SEP]]
    assert data.source_vocab is data.target_vocab


def transformed(name, rate, key="text_ids"):
    lines, entry = ["the dog " * 1000, "the"], {"type": name, "kwargs": {"rate": rate}}
    data = build(word_pieces(), lines, batch_transformations=[entry], seed=0)
    return np.array(flat(data.batches(), key))


@pytest.mark.tensorflow
def test_word_dropout_takes_the_tokenizers_ids():
    dropped = transformed("word_dropout", 1)
    assert dropped.tolist() == [[CLS, *[UNK] * 2000, SEP], [CLS, UNK, SEP, *[PAD] * 1999]]


@pytest.mark.tensorflow
def test_masked_lm_takes_the_tokenizers_ids():
    ids, masked = transformed("masked_lm", 0), transformed("masked_lm", 1)
    assert (transformed("masked_lm", 1, "mlm_weights") == (ids == 0)).all()
    assert (masked[ids != 0] == ids[ids != 0]).all()
    assert set(masked[ids == 0]) == {*range(8), MASK}
    assert np.mean(masked[ids == 0] == MASK) == pytest.approx(0.8, abs=0.07)


@pytest.mark.tensorflow
def test_a_tokenizer_without_an_unknown_token():
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"], "dropout": 0.9}
    path = word_pieces([], [], [], model=model)
    data = build(path, ["ab " * 20])
    assert (rows(data), data.report().unknown_rate) == ([[2] * 20], 0)
    assert data.vocab.map_tokens_to_ids(["c"]).numpy().tolist() == [-1]
    with pytest.raises(ValueError, match="word_dropout's token '<UNK>' is not in"):
        batches(build(path, ["ab"], batch_transformations=["word_dropout"]).batches())
    entry = {"type": "word_dropout", "kwargs": {"rate": 1, "token": "b"}}
    assert rows(build(path, ["ab"], batch_transformations=[entry])) == [[1]]


@pytest.mark.parametrize(
    ("dataset", "top", "message"),
    [
        ({"vocab_file": "v"}, {}, "vocab_file' cannot be combined with 'dataset.tokenizer'"),
        ({"delimiter": ""}, {}, "delimiter' does not apply"),
        ({"eos_token": "</s>"}, {}, "has no token '</s>'. Set 'eos_token'"),
        ({"unicode_normalization": "nfx"}, {}, "one of 'NFC'"),
        pytest.param(
            {},
            {"route": "streamed"},
            "tokenizer' needs the planned route",
            marks=pytest.mark.tensorflow,
        ),
    ],
)
def test_refusals(dataset, top, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        build("bytes", dataset=dataset, **top)


@pytest.mark.parametrize("name", ["bad.json", "bad.model"])
@pytest.mark.parametrize("content", ["", "a\nb\n", "[]", '{"model": {}}', "[" * 100_000], ids=len)
def test_other_files_are_refused(name, content):
    pytest.importorskip("tokenizers" if name.endswith("json") else "sentencepiece")
    with pytest.raises(tfseq.DataError, match=f"^{name}: is no "):
        build(write(name, content))


def pair(source, target, **top):
    sides = {"source_dataset": source, "target_dataset": target}
    sides = {key: {"values": ["the cat"], **side} for key, side in sides.items()}
    return tfseq.PairedTextData(sides | top)


def test_a_pairs_source_has_its_librarys_markers():
    def source_ids(**keys):
        return flat(pair(keys, {"tokenizer": "bytes"}).batches(), "source_text_ids")[0]

    assert source_ids(tokenizer=word_pieces()) == [CLS, 0, 1, SEP]
    assert source_ids(tokenizer=word_pieces(), bos_token="") == [0, 1, SEP]
    assert source_ids(tokenizer="bytes")[0] == ord("t") + 4
    assert rows(build(word_pieces(), ["the"], {"bos_token": None})) == [[0, SEP]]


@pytest.mark.filterwarnings("error::UserWarning")
def test_labels_without_an_opening_marker():
    like_t5, labels = {"tokenizer": word_pieces(before=[])}, {"outputs": ["target_label_ids"]}
    assert pair(like_t5, like_t5).report().warnings == []
    with pytest.warns(UserWarning, match="never in 'target_label_ids'. Set 'target_dataset.bos"):
        pair(like_t5, like_t5, **labels)
    cured = pair(like_t5, like_t5 | {"bos_token": "[PAD]"}, **labels)
    assert flat(cured.batches(), "target_label_ids") == [[0, 1, SEP, PAD]]
    words = {"values": ["a"], "vocab_file": text([])["vocab_file"]}
    with pytest.warns(UserWarning, match="Set 'source_dataset.bos_token'"):
        pair(words, words | {"processing_share": True}, **labels)
    assert mono(["a"], {"bos_token": ""}, outputs=["label_ids"]).report().warnings == []


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "top", [{"batching": {"type": "packed", "length": 9}}, {"outputs": ["label_ids"]}]
)
def test_texts_without_an_end(top):
    like_gpt2 = word_pieces([], [], ["[UNK]", "<end>"])
    with pytest.warns(UserWarning, match="Set 'dataset.eos_token' to a token such as '<end>'"):
        build(like_gpt2, ["the"], **top)
    for marker in ("<end>", ""):
        assert build(like_gpt2, ["the"], {"eos_token": marker}, **top).report().warnings == []
    assert build(like_gpt2, ["the"]).report().warnings == []


def test_a_given_marker_is_used_or_refused():
    path, given = word_pieces([], [], ["[UNK]", "<end>"]), {"eos_token": "<EOS>"}
    with pytest.raises(tfseq.HParamsError, match=r"'dataset\.eos_token' is '<EOS>', which"):
        build(path, ["the"], given)
    with pytest.raises(tfseq.HParamsError, match=r"'datasets\[0\].bos_token' is '<BOS>'"):
        tfseq.MultiAlignedData({"datasets": [{"tokenizer": path, "bos_token": "<BOS>"}]})
    assert rows(tfseq.MonoTextData(build(path, ["the"]).hparams)) == [[0]]
    assert rows(build(word_pieces([], [], ["[UNK]", "<EOS>"]), ["the"], given)) == [[0, 9]]


@pytest.mark.parametrize(("line", "key"), [("[CLS] the", "bos_token"), ("the [SEP]", "eos_token")])
def test_texts_that_hold_their_markers_already(line, key):
    with pytest.warns(UserWarning, match=f"a second time.*'dataset.{key}'"):
        build(word_pieces(), ["", line])
    assert rows(build(word_pieces(), [line], {key: ""})) == [[CLS, 0, SEP]]
    with pytest.warns(UserWarning, match=f"a second time.*'dataset.{key}'"):
        mono([line], {"vocab": ["the"], "bos_token": "[CLS]", "eos_token": "[SEP]"})


def test_decoding_markers():
    data = build(word_pieces(), ["the [SEP] cat", "a"])
    assert data.vocab.decode(flat(data.batches(), "text_ids")) == ["the [SEP] cat", "a"]
    packed = [CLS, 0, SEP, CLS, 1, SEP, PAD]
    assert data.vocab.decode(packed) == "the cat"
    assert data.vocab.decode(packed, stop_at_eos=True) == "the"
    path = word_pieces([], [], ["[UNK]", "<end>"])
    vocab = build(path, ["a"], {"bos_token": "<end>", "eos_token": "<end>"}).vocab
    assert vocab.decode([9, 0, 9, 1], stop_at_eos=True) == "the"
    with pytest.raises(ValueError, match="set the dataset's 'eos_token'"):
        build(path).vocab.decode([0], stop_at_eos=True)


def test_the_librarys_default_padding_takes_no_word():
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    data = build(word_pieces([], [], ["[UNK]", "<end>"], padding=padding), ["the cat", "the"])
    assert flat(data.batches(), "text_ids") == [[0, 1], [0, 9]]
    assert data.vocab.decode([0, 9]) == "the"


def test_unknown_subwords_can_be_refused():
    with pytest.raises(tfseq.DataError, match=r"t\.txt, line 3: some of the text is not in"):
        build(word_pieces(), dataset={"unk_token": ""})
