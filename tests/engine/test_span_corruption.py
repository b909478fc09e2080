"""`span_corruption`, against a plain reading of T5's recipe."""

import pickle
from collections import Counter

import numpy as np
import pytest

import tfseq

PAD, END, START = 0, 1, 2
SENTINELS = list(range(1999, 1899, -1))


def texts_of(lengths):
    return [[3 + (7 * n + i) % 1800 for i in range(size)] for n, size in enumerate(lengths)]


TEXTS = texts_of([0, 1, 2, 3, 10, 30, 57, 200, 90, 41, 17, 333, 5])


def hparams_of(texts=TEXTS, dataset=None, noise=None, **more):
    ids = {"data_type": "token_ids", "values": texts, "vocab_size": 2000, "data_name": "source"}
    ids |= {"pad_token": PAD, "eos_token": END, **(dataset or {})}
    size = {} if "max_tokens" in more.get("batching", {}) else {"batch_size": 4}
    corruption = {"sentinel_ids": [1999, 1900], **(noise or {})}
    return {"datasets": [ids], "span_corruption": corruption, "seed": 3, **size, **more}


def build(*args, **kwargs):
    return tfseq.MultiAlignedData(hparams_of(*args, **kwargs))


def pairs_of(batches):
    """The input and the target of each row that holds any."""
    keys = ("source_text_ids", "source_length", "target_text_ids", "target_length")
    return [
        (source[:source_length].tolist(), target[:target_length].tolist())
        for batch in batches
        for source, source_length, target, target_length in zip(*map(batch.get, keys), strict=True)
        if source_length
    ]


def spans_of(target):
    assert target[-1] == END
    spans = {}
    for token in target[:-1]:
        if token in SENTINELS:
            span = spans[token] = []
        else:
            span.append(token)
    assert list(spans) == SENTINELS[: len(spans)]
    assert all(spans.values())
    return spans


def restored(source, target):
    spans = spans_of(target)
    assert source[-1] == END
    assert [token for token in source if token in SENTINELS] == list(spans)
    return [token for each in source[:-1] for token in spans.get(each, [each])]


@pytest.mark.parametrize(("density", "mean"), [(0.15, 3), (0.5, 8), (0.3, 1), (0.9, 1)])
def test_counts_are_those_of_t5(density, mean):
    noise = {"noise_density": density, "mean_span_length": mean}
    pairs = pairs_of(build(noise=noise, shuffle=False).batches())
    assert [restored(*pair) for pair in pairs] == TEXTS
    for text, (source, target) in zip(TEXTS[2:], pairs[2:], strict=True):
        tokens = min(max(round(len(text) * density), 1), len(text) - 1)
        spans = spans_of(target).values()
        assert sum(map(len, spans)) == tokens
        assert len(spans) == min(max(round(tokens / mean), 1), len(text) - tokens)
        is_sentinel = np.isin(source[:-1], SENTINELS)
        assert is_sentinel[-1]
        assert not is_sentinel[0]
        assert not (is_sentinel[1:] & is_sentinel[:-1]).any()
    assert pairs[:2] == [([END], [END]), ([*TEXTS[1], END], [END])]


def test_every_placing_is_as_likely():
    # 4 kept tokens and 4 of noise can each be cut into 3 parts in 3 ways.
    noise = {"noise_density": 0.5, "mean_span_length": 1.3}
    data = build(texts_of([8]) * 2700, noise=noise, batch_size=900)
    counts = Counter(str(pair) for pair in pairs_of(data.batches()))
    assert len(counts) == 9
    assert all(240 < count < 360 for count in counts.values())


def test_split_rows_have_the_shapes_of_t5():
    texts = texts_of([700, 40, 900, 3, 1300])
    data = build(texts, batching={"type": "packed", "split": True, "length": 512}, shuffle=False)
    pairs = pairs_of(data.batches())
    assert [(len(source), len(target)) for source, target in pairs[:-1]] == [(512, 114)] * 5
    rows = [restored(*pair) for pair in pairs]
    assert len(rows[0]) == 568
    assert [i for row in rows for i in row] == [i for text in texts for i in [*text, END]]
    assert data.report().shapes["target_text_ids"] == (4, 114)


def test_chunks_count_tokens_without_markers():
    data = build(dataset={"bos_token": START}, chunking=30, shuffle=False)
    pairs = pairs_of(data.batches())
    assert {source[0] for source, _ in pairs} == {START}
    chunks = [text[at : at + 30] for text in TEXTS for at in range(0, len(text), 30)]
    assert [restored(source[1:], target) for source, target in pairs] == chunks


def test_packed_pairs_share_their_segment_numbers():
    batching = {"type": "packed", "length": {"source": 320, "target": 80}}
    texts = []
    for batch in build(batching=batching).batches():
        assert batch["target_text_ids"].shape == (4, 80)
        for row, segments in enumerate(batch["source_segment_ids"]):
            for number in range(1, segments.max() + 1):
                source = batch["source_text_ids"][row, segments == number]
                target = batch["target_text_ids"][row, batch["target_segment_ids"][row] == number]
                texts.append(restored(source.tolist(), target.tolist()))
    assert sorted(texts) == sorted(TEXTS)


BATCHINGS = [
    {},
    {"bucket_boundaries": [20, 100]},
    {"chunking": 50, "shuffle_chunks": True},
    {"batching": {"type": "tokens", "max_tokens": 400}},
    {"batching": {"type": "packed", "length": 320}},
    {"batching": {"type": "packed", "length": 40, "split": True}, "shuffle_chunks": True},
    {"dataset": {"max_seq_length": 60, "pad_to_max_seq_length": True}},
]


@pytest.mark.parametrize("more", BATCHINGS)
def test_report_resume_shards_and_pickles_agree(more):
    data = build(**more)
    batches, report = list(data.batches(1)), data.report(1)
    assert report.batches == len(batches)
    assert report.kept + sum(report.dropped.values()) == 13
    for name, counts in report.datasets.items():
        assert counts.tokens == sum(batch[f"{name}_length"].sum() for batch in batches)
        assert counts.padded == sum(batch[f"{name}_text_ids"].size for batch in batches)
    assert list(report.datasets) == ["source", "target"]
    assert not report.cut.keys() - {"datasets[0].max_seq_length"}

    assert pairs_of(data.batches(1, start=1)) == pairs_of(batches[1:])
    assert pairs_of(pickle.loads(pickle.dumps(data)).batches(1)) == pairs_of(batches)
    shares = [data.batches(1, shard=(worker, 3)) for worker in range(3)]
    assert pairs_of(batch for step in zip(*shares, strict=True) for batch in step) == pairs_of(
        batches
    )
    assert sorted(pairs_of(data.batches(2))) != sorted(pairs_of(batches))


def test_a_budget_counts_corrupted_tokens():
    data = build(texts_of([568] * 6), batching={"type": "tokens", "max_tokens": 1024})
    assert [batch["source_text_ids"].shape for batch in data.batches()] == [(2, 512)] * 3


@pytest.mark.parametrize("more", [{}, BATCHINGS[2], BATCHINGS[5]])
def test_evaluation_corrupts_alike_every_time(more):
    first = build(training=False, seed=None, **more)
    other = build(training=False, seed=None, batch_size=3, **more)
    assert pairs_of(first.batches(0)) == pairs_of(first.batches(5)) == pairs_of(other.batches())


@pytest.mark.parametrize(("opening", "start"), [(None, PAD), (START, START)])
def test_teacher_forcing_loses_no_label(opening, start):
    keys = ["text_ids", "input_ids", "label_ids", "label_weights", "length"]
    data = build(dataset={"bos_token": opening}, outputs=[f"target_{key}" for key in keys])
    for batch in data.batches():
        for ids, inputs, labels, weights, length in zip(*batch.values(), strict=True):
            padding = [PAD] * (len(ids) - length)
            assert inputs.tolist() == [start, *ids[: length - 1], *padding]
            assert labels.tolist() == ids.tolist()
            assert weights.tolist() == [1] * length + padding


def test_padding_on_the_left():
    [left], [right] = (
        build(dataset={"pad_side": side}, batch_size=20).batches() for side in ("left", "right")
    )
    assert (left["source_text_ids"][:, -1] == END).all()
    ids = [batch["source_text_ids"] for batch in (left, right)]
    assert ids[0][ids[0] != PAD].tolist() == ids[1][ids[1] != PAD].tolist()


def test_text_finds_the_sentinels_of_t5(tmp_path):
    (tmp_path / "vocab").write_text("a\nb\n<extra_id_1>\n<extra_id_0>\n")
    dataset = {"values": ["a b a b"], "vocab_file": tmp_path / "vocab", "bos_token": ""}
    noise = {"noise_density": 0.5, "mean_span_length": 1}
    data = tfseq.MonoTextData({"dataset": dataset, "span_corruption": noise})
    [batch] = data.batches()
    assert data.vocab.decode(batch["text_ids"]) == ["a <extra_id_0> a <extra_id_1>"]
    assert data.vocab.decode(batch["target_text_ids"]) == ["<extra_id_0> b <extra_id_1> b"]
    assert data.encoder()(text=["a b"])["text_ids"].tolist() == [[4, 5, 2]]


@pytest.mark.parametrize("mix", ["examples", "batches"])
def test_a_mixture_hands_it_down(mix):
    parts = [TEXTS[:6], TEXTS[6:]]
    members = [{"type": "MultiAlignedData", "datasets": hparams_of(p)["datasets"]} for p in parts]
    noise = hparams_of()["span_corruption"]
    data = tfseq.MixedData({"builders": members, "mix": mix, "span_corruption": noise})
    assert sorted(restored(*pair) for pair in pairs_of(data.batches())) == sorted(TEXTS)


def test_mixed_examples_must_have_the_same_markers():
    members = [build(), build(dataset={"eos_token": None})]
    with pytest.raises(tfseq.HParamsError, match="markers and sentinels"):
        tfseq.MixedData({"builders": members, "mix": "examples"})


def test_splits_share_out_the_texts():
    splits = tfseq.build_splits(
        {"type": "MultiAlignedData", **hparams_of(splits={"train": 0.6, "val": 0.4})}
    )
    texts = [restored(*pair) for data in splits.values() for pair in pairs_of(data.batches())]
    assert sorted(texts) == sorted(TEXTS)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"noise": {"sentinel_ids": [1999, 1990]}}, "17 spans of 333 tokens.*10 sentinels; cut"),
        ({"noise": {"sentinel_ids": None}}, r"is required.*\[2000, 2099\]"),
        ({"noise": {"sentinel_ids": 100}}, "the first and the last id"),
        ({"noise": {"noise_density": 15}}, "below 1"),
        ({"noise": {"mean_span_length": 0.5}}, "at least 1"),
        ({"noise": {"density": 0.1}}, "density"),
        ({"span_corruption": 0.15}, "true, or a dict"),
        (
            {"batching": {"type": "packed", "split": True, "length": 4096}},
            "lower 'batching.length'",
        ),
        ({"batching": {"type": "packed", "split": True, "length": 2}}, "at least 3"),
        ({"batching": {"type": "packed", "split": True, "length": 9, "overlap": True}}, "overlap"),
        ({"batching": {"type": "bptt", "length": 9}}, "batching.type"),
        ({"chunking": 9, "chunk_context": 3}, "chunk_context"),
        ({"dataset": {"data_name": "target"}}, "data_name"),
        ({"datasets": [{"data_type": "int", "values": [1]}]}, "needs one dataset of text"),
    ],
)
def test_refusals(more, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        build(**more)


def test_validation_in_file_order_cuts_what_split_rows_would():
    batching = {"type": "packed", "split": True, "length": 512}
    data = build(texts_of([5000]), batching=batching, shuffle=False)
    shapes = data.route.in_file_order().plan(0).shapes
    assert shapes.rows.sum() == 9
    assert shapes.widths["source"].max() == 512
