"""A whole Kaldi or ESPnet data folder, whose files list the utterances in different orders."""

import gzip
from pathlib import Path

import kaldi_native_io as kaldi
import numpy as np
import pytest
import soundfile
from helpers import batches, column, text, write

import tfseq

FRAMES = {"u1": 4, "u2": 2, "u3": 4, "u4": 3, "u5": 4}
KEYS = list(FRAMES)


@pytest.fixture
def datasets():
    """Everything of utterance `uN` holds the number N."""
    with (
        kaldi.FloatMatrixWriter("ark,scp:feats.ark,feats.scp") as features,
        kaldi.Int32VectorWriter("ark:ali") as alignments,
        kaldi.FloatVectorWriter("ark,scp:x.ark,xvector.scp") as vectors,
    ):
        for key, other in zip(KEYS, reversed(KEYS), strict=True):
            features.write(key, np.full((FRAMES[key], 2), int(key[1]), "f4"))
            alignments.write(other, [int(other[1])] * FRAMES[other])
            vectors.write(other, np.full(3, int(other[1]), "f4"))
            soundfile.write(f"{key}.wav", np.full(80 * FRAMES[key], int(key[1]) / 8), 8000)
    write("ali.1.gz", gzip.compress(Path("ali").read_bytes()))
    write("wav.scp", [f"{key} {key}.wav" for key in KEYS[::-1]])
    write("text_int", [f"{key} {key[1]}" for key in KEYS[2:] + KEYS[:2]])
    write("utt2spk", [f"{key} {key[1]}" for key in KEYS[::-1]])
    return [
        {"data_type": "kaldi", "data_name": "feats", "files": "feats.scp"},
        {"data_type": "kaldi", "data_name": "ali", "files": "ali.*.gz"},
        {"data_type": "kaldi", "data_name": "ids", "files": "text_int"},
        {"data_type": "kaldi", "data_name": "x", "files": "xvector.scp", "sequence": False},
        {"data_type": "kaldi", "data_name": "each", "files": "x.ark", "repeat_over": "feats"},
        {"data_type": "audio", "data_name": "wave", "files": "wav.scp"},
        {"data_type": "int", "data_name": "speaker", "files": "utt2spk", "keyed": True},
        text([f"{key} {' abcde'[int(key[1])]}" for key in KEYS[::-1]], keyed=True),
    ]


def build(datasets, **top):
    return tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False, **top})


def test_every_file_is_joined_by_key(datasets):
    found = batches(build(datasets, batch_size=1).batches())
    for number, (batch, frames) in enumerate(zip(found, FRAMES.values(), strict=True), 1):
        assert batch["feats_values"] == [[[number] * 2] * frames]
        assert batch["ali_values"] == [[number] * frames]
        assert batch["ids_values"] == [[number]]
        assert batch["x_values"] == [[number] * 3]
        assert batch["each_values"] == [[[number] * 3] * frames]
        assert batch["wave_values"] == [[number / 8] * 80 * frames]
        assert batch["speaker"] == [number]
        assert batch["text_ids"] == [[1, number + 3, 2]]


def test_alignments_must_have_the_features_frames(datasets):
    write("ali.1.gz", gzip.compress(b"u1 1 1 1 1\nu2 2\nu3 3 3 3 3\nu4 4 4 4\n"))
    with pytest.raises(tfseq.DataError, match="2 of 5 utterances do not match"):
        build(datasets)
    skipped = build(datasets, on_mismatch="skip").report().skipped
    assert "has 2 frames" in skipped["u2"]
    assert "is missing from" in skipped["u5"]


@pytest.mark.parametrize(
    ("batching", "wanted"),
    [
        ({"type": "espnet_unsorted"}, [["u5", "u2"], ["u1", "u4", "u3"]]),
        ({"type": "espnet_sorted"}, [["u3", "u4", "u2"], ["u5", "u1"]]),
        ({"type": "espnet_folded", "fold_lengths": [9]}, [["u4", "u2"], ["u1", "u5"], ["u3"]]),
        ({"type": "espnet_numel", "batch_bins": 12}, [["u5", "u4", "u2"], ["u3", "u1"]]),
    ],
)
def test_shape_files_are_matched_by_key_and_break_ties(datasets, batching, wanted):
    lines = ["u5 4,2", "u2 2,2", "unused 1,2", "u1 4,2", "u4 3,2", "u3 4,2"]
    top = {
        "batching": batching | {"shape_files": write("shape", lines)},
        "outputs": ["example_key"],
    }
    top |= {} if "batch_bins" in batching else {"batch_size": 2}
    assert column(build(datasets, **top).batches(), "example_key") == wanted
    write("shape", lines[1:])
    with pytest.raises(tfseq.DataError, match="shape lacks the key 'u5'"):
        build(datasets, **top)
