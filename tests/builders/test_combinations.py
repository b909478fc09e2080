import re

import pytest
from helpers import framed, mono, write

TOKENS, PACKED = {"type": "tokens", "max_tokens": 9}, {"type": "packed", "length": 9}
FRAMES, BPTT = {"type": "frames"}, {"type": "bptt", "length": 3}
UTTERANCES = {"variable_utterance": True}


@pytest.mark.parametrize(
    ("top", "dataset", "names"),
    [
        ({"batching": TOKENS, "bucket_boundaries": [3]}, {}, ["bucket_boundaries", "tokens"]),
        ({"batching": TOKENS, "batch_size": 3}, {}, ["batch_size", "tokens"]),
        (
            {"batching": TOKENS | {"num_shapes": 2}, "seq_ordering": "random"},
            {},
            ["batching.num_shapes", "seq_ordering"],
        ),
        (
            {"batching": TOKENS | {"max_token": 2}},
            {},
            ["batching.max_token", "batching.max_tokens"],
        ),
        ({"batching": {"type": "tokens"}}, {}, ["batching.max_tokens"]),
        ({"batching": TOKENS | {"max_tokens": {"other": 3}}}, {}, ["batching.max_tokens"]),
        ({"batching": {"type": "token"}}, {}, ["batching.type", "tokens"]),
        ({"batching": "tokens"}, {}, ["batching"]),
        ({"batching": PACKED, "seq_ordering": "sorted"}, {}, ["seq_ordering", "packed"]),
        ({"batching": PACKED}, UTTERANCES, ["dataset.variable_utterance", "packed"]),
        (
            {"batching": BPTT},
            {"max_seq_length": 3, "pad_to_max_seq_length": True},
            ["dataset.pad_to_max_seq_length", "bptt"],
        ),
        ({"batching": BPTT, "chunking": 2}, {}, ["chunking", "bptt"]),
        (
            {"batching": BPTT | {"slots_per_epoch": [1]}, "batch_size": 2},
            {},
            ["batch_size", "batching.slots_per_epoch"],
        ),
        (
            {"batching": FRAMES | {"epoch_size": 5}, "repeat_epoch": 2},
            {},
            ["repeat_epoch", "batching.epoch_size"],
        ),
        (
            {"batching": FRAMES | {"randomization_window": 5}},
            {},
            ["shuffle", "batching.randomization_window"],
        ),
        (
            {"batching": {"type": "espnet_sorted"}, "seq_ordering": "random"},
            {},
            ["seq_ordering", "espnet_sorted"],
        ),
        ({"chunking": 2}, UTTERANCES, ["dataset.variable_utterance", "chunking"]),
        ({"chunking": 2, "route": "streamed"}, {}, ["chunking", "route"]),
        ({"min_chunk_size": 2}, {}, ["min_chunk_size", "chunking"]),
        (
            {"seq_ordering": "random", "shuffle_buffer_size": 3},
            {},
            ["shuffle_buffer_size", "seq_ordering"],
        ),
        (
            {"shuffle_frames_of_nseqs": 2, "chunk_context": 3},
            {},
            ["chunk_context", "shuffle_frames_of_nseqs"],
        ),
        ({"length_ratio": {"max": 2}}, {}, ["length_ratio"]),
        (
            {},
            {"min_seq_length": 3, "max_seq_length": 2},
            ["dataset.min_seq_length", "dataset.max_seq_length"],
        ),
        *(
            ({"chunking": bad}, {}, ["chunking"])
            for bad in ("", "4:", "4:2:1", 2.5, [4, 2, 1], [4, -1])
        ),
        ({"seq_ordering": "laplace:0"}, {}, ["seq_ordering"]),
    ],
)
def test_refusals_name_the_keys(top, dataset, names):
    with pytest.raises(ValueError, match=".*".join(re.escape(f"'{name}'") for name in names)):
        mono(["a"], dataset, **top)


def test_steps_in_parallel_need_equal_lengths():
    with pytest.raises(ValueError, match=r"'bptt'.*example 1 .*\{'x': 2, 'y': 3\}"):
        framed({"x": [1, 2], "y": [1, 3]}, batching=BPTT)


def test_a_shape_file_needs_a_line_for_each_example():
    with pytest.raises(ValueError, match="s has 1 lines for 2 examples"):
        framed([1, 2], batching={"type": "espnet_sorted", "shape_files": write("s", ["a 1"])})
