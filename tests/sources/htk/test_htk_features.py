import gzip
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, damaged_copies, flat, run_example, sequences, write
from htk_files import CHECKSUM, archive, build, feature_bytes, frames_of, rows

import tfseq

FRAMES = frames_of(1, 4)
PLAIN = feature_bytes(FRAMES)


def htk(files, **keys):
    return {"data_type": "htk", "data_name": "x", "files": files, **keys}


def keys_of(dataset):
    return flat(build(dataset, outputs=["example_key"]).batches(), "example_key")


def test_one_stream_mixes_byte_orders_compression_and_checksums():
    stored, scales = [[-4, 10], [2, 30]], [[2, 0.5], [6, -10]]
    files = [
        write(f"{number}.mfc", feature_bytes(frames, order, kind=kind, scales=own))
        for number, (order, kind, frames, own) in enumerate(
            (order, kind, *content)
            for order in "><"
            for kind in (6, 6 | CHECKSUM)
            for content in ((stored, scales), ([[1, 0], [4, 40]], None))
        )
    ]
    assert rows(build(htk(files))) == [[[1, 0], [4, 40]]] * 8


@pytest.mark.parametrize("order", "><")
@pytest.mark.parametrize("period", [0, 1 << 16, 1 << 24])
def test_the_size_tells_the_byte_order_where_the_period_cannot(order, period):
    data = build(htk(write("a", feature_bytes(FRAMES, order, period, kind=0x2346))))
    assert rows(data) == [FRAMES.tolist()]
    assert (data.metadata("x")["frame_period"], data.metadata("x")["kind"]) == (
        period,
        "MFCC_E_D_A_0",
    )


def test_the_rarer_layouts():
    with_guid = feature_bytes(FRAMES, kind=12)
    for name, content in {
        "guid": with_guid[:12] + b"\xff" * 16 + with_guid[12:],
        "waveform": feature_bytes(FRAMES, kind=0, dtype="i2"),
    }.items():
        assert rows(build(htk(write(name, content)))) == [FRAMES.tolist()]
    write("a-ubyte", struct.pack(">4i", 2051, 2, 1, 2) + bytes([0, 1, 128, 255]))
    assert rows(build(htk(write("a.scp", ["a-ubyte"])))) == [[[0, 1], [128, 255]]]


def test_float64_holds_what_float32_decompresses_to():
    write("a", feature_bytes([[1]], scales=[[3], [0]]))
    [found] = sequences(build(htk("a", dtype="float64")), "x")
    assert (found.dtype, found.item()) == (np.float64, float(np.float32(1) / np.float32(3)))


def test_the_forms_of_a_line():
    write("lists/in dir/a.htk", PLAIN)
    lines = [
        "\ufefflists\\in dir\\a.htk",
        "",
        " d.1/u1=lists/in dir/a.htk\t",
        "d\\u2.v2.mfc=.../in dir/a.htk[1,2]",
        'u3.mfc = "...\\in dir\\a.htk"[3, 3]',
    ]
    dataset = htk(write("lists/a.scp.gz", gzip.compress("\r\n".join(lines).encode())))
    assert keys_of(dataset) == ["lists/in dir/a", "d.1/u1", "d/u2.v2", "u3"]
    assert rows(build(dataset)) == [f.tolist() for f in (FRAMES, FRAMES, FRAMES[1:3], FRAMES[3:])]


def test_base_dir_goes_before_paths_and_leaves_keys():
    write("data/deep/a.htk", PLAIN)
    dataset = htk(write("a.scp", ["a.htk", "b=/a.htk[0,0]"]), base_dir="data\\deep\\")
    assert keys_of(dataset) == ["a", "b"]


def test_the_keys_of_feature_files():
    for name in ("all/s1/a.mfc", "all/s1/b.mfc", "all/s2/a.mfc"):
        write(name, PLAIN)
    assert keys_of(htk("all/s1/*.mfc")) == ["a", "b"]
    assert keys_of(htk("all/*/*.mfc")) == ["s1/a", "s1/b", "s2/a"]
    assert keys_of(htk("all/s2/*.mfc", base_dir="all")) == ["s2/a"]


def test_dim_is_checked_or_implies_a_window():
    dataset = archive({"a": 2})
    assert rows(build({**dataset, "dim": 6}))[0][0] == [100, -100, 100, -100, 101, -101]
    for keys in ({"dim": 4}, {"dim": 3}, {"dim": 6, "stack_frames": [1, 1]}):
        with pytest.raises(tfseq.DataError, match=r"2 values a frame, but 'datasets\[0\].dim'"):
            build({**dataset, **keys})


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("u=a.htk[0,4]", "ends at frame 4.* has 4 frames"),
        ("u=a.htk[2,1]", "not 'first,last' in order"),
        ("u=a.htk[-1,1]", "not 'first,last'"),
        ("u=a.htk[0," + "9" * 5000 + "]", "not 'first,last'"),
        ("u=", "is not 'path'"),
        ("u=absent.htk", "absent.htk: no such file"),
        ("u=.", "cannot be opened"),
        ("u=cat a.htk |", "shell command"),
        ("first.plp=a.htk", "repeats line 1"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_named(line, problem):
    write("a.htk", PLAIN)
    with pytest.raises(tfseq.DataError, match=problem) as caught:
        build(htk(write("a.scp", ["first.mfc=a.htk", line])))
    assert str(caught.value).startswith("a.scp, line 2: ")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "the file is empty"),
        (PLAIN[:7], "offset 7: the file ends inside its header"),
        (PLAIN[:-1], "offset 43: cut short"),
        (PLAIN + b"\0", "offset 44: .* 44 bytes, not 45"),
        (b"\x7f\xff\xff\xff" + PLAIN[4:], "2147483647 rows"),
        (feature_bytes(FRAMES, kind=40), "offset 10: 40 is no kind"),
        (feature_bytes(FRAMES, kind=0x4009), "_V"),
        (feature_bytes([[1]], dtype="i2"), "offset 8: .* cannot be 2 bytes"),
        (feature_bytes([[1]], kind=0x409, dtype="i2"), "needs 4 rows"),
        (feature_bytes([[1]], scales=[[0], [1]]), "offset 12: the scales"),
        (feature_bytes(FRAMES, kind=9 | CHECKSUM).replace(b"\xc8", b"\xc9"), "44: the checksum"),
        ("a.htk\n".encode("utf-16"), "nor a list in UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named(content, problem):
    with pytest.raises(tfseq.DataError, match=f"^b.htk.*{problem}"):
        build(htk([write("a.htk", PLAIN), write("b.htk", content)]))


@pytest.mark.parametrize(
    "other", [feature_bytes([[1]]), feature_bytes(FRAMES, kind=6), feature_bytes(FRAMES, period=5)]
)
def test_the_files_of_a_stream_must_agree(other):
    with pytest.raises(tfseq.DataError, match=r"b holds .*, but a holds USER of dim 2"):
        build(htk([write("a", PLAIN), write("b", other)]))


def test_a_verified_checksum_is_verified_again_after_a_change():
    content = feature_bytes(FRAMES, kind=9 | CHECKSUM)
    write("a.scp", [write("a.htk", content)])
    build(htk("a.scp"), cache_dir="cache")
    write("a.htk", content.replace(b"\xc8", b"\xc9"))
    with pytest.raises(tfseq.DataError, match="checksum"):
        build(htk("a.scp"), cache_dir="cache")


@pytest.mark.parametrize("name", ["x.htk", "x.scp"])
@pytest.mark.parametrize("header", [{}, {"kind": 9 | CHECKSUM, "scales": [[1, 2], [3, 4]]}])
def test_damage_gives_an_error_or_a_result(name, header):
    dataset, errors = archive({"a": 3, "b": 2}, **header), []
    for content in damaged_copies(Path(name).read_bytes(), seed=1):
        write(name, content)
        try:
            assert build(dataset).report().kept in (1, 2, 3)
        except tfseq.DataError as error:
            errors.append(str(error))
    assert len(errors) > 50
    assert all(re.match(r"x\.(scp|htk)", error) for error in errors)


@pytest.mark.parametrize("seed", range(8))
def test_written_archives_come_back(seed):
    rng, order = np.random.default_rng(seed), ("big", "little")[seed % 2]
    dim, compressed = rng.integers(1, 30), bool(seed & 2)
    scale = 10.0 ** rng.integers(-6, 6, dim) * (rng.random(dim) < 0.8)
    given = {
        key: (rng.normal(3, 1, (rng.integers(1, 300), dim)) * scale + 1).astype(np.float32)
        for key in ("a.b", "d/é f", "c[0]")
    }
    Path("lists").mkdir()
    options = {"byte_order": order, "compressed": compressed, "checksum": seed >= 4}
    tfseq.write_htk("all.htk", given, scp_file="lists/a.scp", **options)
    assert keys_of(htk("lists/a.scp")) == list(given)
    whole = np.concatenate(list(given.values()))
    allowed = (np.ptp(whole, axis=0) / 65534 / 2 + np.abs(whole).max(axis=0) * 3e-7) * compressed
    for found, own in zip(sequences(build(htk("lists/a.scp")), "x"), given.values(), strict=True):
        assert (np.abs(found - own) <= allowed).all()


@pytest.mark.parametrize(("name", "order"), [("big", ">"), ("little", "<")])
def test_the_written_bytes(name, order):
    frames = np.random.default_rng(0).normal(size=(700, 7))
    tfseq.write_htk("a", frames, kind="plp_0", frame_period=50, byte_order=name, checksum=True)
    assert Path("a").read_bytes() == feature_bytes(frames, order, 50, 0x200B | CHECKSUM)
    tfseq.write_htk("a", [[0], [1], [4]], byte_order=name, compressed=True)
    stored, scales = [[-32767], [-16384], [32767]], [[65534 / 4], [32767]]
    assert Path("a").read_bytes() == feature_bytes(stored, order, scales=scales)


def test_a_file_written_earlier_opens():
    [found] = sequences(build(htk(ROOT / "tests/fixtures/written-1.htk")), "x")
    np.testing.assert_allclose(found, [[0, -1, 7], [1, 0, 7], [4, 1, 7]], atol=1e-4)


@pytest.mark.parametrize(
    ("features", "options", "problem"),
    [
        ([1, 2], {}, "shape"),
        (np.zeros((1, 20_000)), {}, "cannot hold"),
        ([[np.nan]], {"compressed": True}, "nan or inf"),
        ([[1]], {"kind": "MFCC_C"}, "kind"),
        ([[1]], {"kind": "WAVEFORM"}, "kind"),
        ([[1]], {"frame_period": 0.01}, "frame_period"),
        ([[1]], {"byte_order": ">"}, "byte_order"),
        ({"a": [[1]]}, {}, "scp_file"),
        ({"a=b": [[1]]}, {"scp_file": "s"}, "cannot be a key"),
        ({"a": np.zeros((0, 1))}, {"scp_file": "s"}, "no frames"),
    ],
)
def test_the_writer_refuses_before_it_writes(features, options, problem):
    with pytest.raises(ValueError, match=problem):
        tfseq.write_htk("a", features, **options)
    assert not Path("a").exists()


@pytest.mark.keras3
@pytest.mark.tensorflow
@pytest.mark.program
def test_the_frame_classifier_learns_from_the_context():
    """The best guess from a single frame is right 58% of the time."""
    output = run_example("frame_classifier.py", "--epochs", 1)
    assert float(re.search(r"Held-out frame accuracy: ([\d.]+)%", output)[1]) > 75


@pytest.mark.parametrize("most_mapped", [0, 8])
@pytest.mark.parametrize("frames", [1, 5000])
def test_a_file_that_is_rewritten_between_or_during_epochs(frames, most_mapped, monkeypatch):
    monkeypatch.setattr("tfseq.io.in_place._MOST_MAPPED_FILES", most_mapped)
    data = build(archive({"a": 2000, "b": 2000}), batch_size=1)
    epoch = data.batches()
    assert epoch[0]["x_values"][0, 0].tolist() == [100, -100]
    archive({"a": frames})
    for read in (lambda: epoch[1], lambda: list(data.batches(1))):
        with pytest.raises(tfseq.DataError, match=r"x\.htk: has .* since it was indexed"):
            read()


def test_a_list_of_plain_paths_joins_without_its_folders():
    paths = [write(f"mfc/s{n}/u{n}.mfc", feature_bytes(frames_of(n, 1))) for n in (1, 2)]
    dataset = htk(write("a.scp", paths), strip_folders=True)
    labels = {"data_type": "kaldi", "files": write("text_int", ["u2 20", "u1 10"])}
    data = build(dataset, labels, outputs=["example_key", "x_values", "values"])
    [batch] = data.batches()
    assert flat([batch], "example_key") == ["u1", "u2"]
    assert (batch["x_values"][:, 0, 0].tolist(), batch["values"].tolist()) == (
        [100, 200],
        [[10], [20]],
    )
    write("a.scp", [*paths, write("other/u1.mfc", PLAIN)])
    with pytest.raises(tfseq.DataError, match="line 3: the key 'u1' repeats line 1"):
        build(dataset)


def test_a_list_that_is_written_to_a_linked_folder_finds_its_archive():
    Path("far/lists").mkdir(parents=True)
    Path("link").symlink_to("far/lists")
    tfseq.write_htk("a.htk", {"u": FRAMES}, scp_file="link/a.scp")
    assert rows(build(htk("link/a.scp"))) == [FRAMES.tolist()]


def test_an_idx_file_of_no_images_with_a_huge_size():
    write("a-ubyte", struct.pack(">4I", 2051, 0, 2**32 - 1, 2**32 - 1))
    with pytest.raises(tfseq.DataError, match=r"a-ubyte has the shape .* no values"):
        build(htk("a-ubyte"))


def test_keys_follow_dots_out_of_a_linked_folder():
    Path("far/conf").mkdir(parents=True)
    Path("link").symlink_to("far/conf")
    files = [write("far/mfc/a.mfc", PLAIN), "link/../mfc/b.mfc"]
    write("far/mfc/b.mfc", PLAIN)
    assert keys_of(htk(files)) == keys_of(htk(files, base_dir="link/../mfc")) == ["a", "b"]
