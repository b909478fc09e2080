"""kaldi-native-io writes the archives, and says what they hold."""

import gzip
import struct
from pathlib import Path

import kaldi_native_io as kaldi
import numpy as np
import pytest
from helpers import ROOT, damaged_copies, flat, sequences, write

import tfseq

METHODS = kaldi.CompressionMethod
COMPRESSED = {
    "CM": METHODS.kSpeechFeature,
    "CM2": METHODS.kTwoByteAuto,
    "CM3": METHODS.kOneByteAuto,
}
KINDS = ["FloatMatrix", "DoubleMatrix", "FloatVector", "DoubleVector", "Int32Vector", *COMPRESSED]


def made_up(kind, lengths=(9, 1, 30, 12), seed=0):
    rng, step = np.random.default_rng(seed), () if "Vector" in kind else (5,)
    dtype = "int32" if "Int" in kind else "float64" if "Double" in kind else "float32"
    return [(20 * rng.normal(size=(n, *step))).astype(dtype) for n in lengths]


def archive(kind, arrays=None, name="a", mode="b"):
    """Writes NAME.ark and NAME.scp, with the keys NAME0, NAME1 and so on."""
    writer = getattr(kaldi, f"{'CompressedMatrix' if kind in COMPRESSED else kind}Writer")
    with writer(f"ark,scp,{mode}:{name}.ark,{name}.scp") as out:
        for number, array in enumerate(made_up(kind) if arrays is None else arrays):
            method = [COMPRESSED[kind]] if kind in COMPRESSED else []
            out.write(f"{name}{number}", array.tolist() if "Int" in kind else array, *method)
    return Path(f"{name}.scp").read_text().splitlines()


def expected(kind, scp="a.scp"):
    reader = getattr(kaldi, f"Sequential{'FloatMatrix' if kind in COMPRESSED else kind}Reader")
    with reader(f"scp:{scp}") as entries:
        return [np.array(value) for _, value in entries]


def build(files, top=None, **dataset):
    datasets = [{"data_type": "kaldi", "files": files, **dataset}]
    return tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False, **(top or {})})


def assert_close(found, wanted):
    assert [a.shape for a in found] == [a.shape for a in wanted]
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(wanted), rtol=1e-6, atol=2e-5)


@pytest.mark.parametrize(
    ("kind", "mode"), [*((kind, "b") for kind in KINDS), *((kind, "t") for kind in KINDS[:5:2])]
)
def test_archives_and_lists(kind, mode):
    archive(kind, mode=mode)
    write("a.ark.gz", gzip.compress(Path("a.ark").read_bytes()))
    for name in ("a.ark", "a.scp", "a.ark.gz"):
        found = sequences(build(name))
        assert_close(found, expected(kind))
        assert found[0].dtype == ("int32" if "Int" in kind else "float32")


def test_doubles_keep_every_bit():
    archive("DoubleMatrix")
    found = sequences(build("a.scp", dtype="float64"))
    assert np.array_equal(np.concatenate(found), np.concatenate(made_up("DoubleMatrix")))


@pytest.mark.parametrize("with_text", [False, True])
def test_one_list_mixes_encodings_and_ranges(with_text):
    kinds, rng, lines = ["FloatMatrix", "DoubleMatrix", *COMPRESSED], np.random.default_rng(0), []
    for kind, mode in [*((kind, "b") for kind in kinds), *[("FloatMatrix", "t")] * with_text]:
        for line in archive(kind, made_up(kind, (20, 40)), kind + mode, mode):
            first, column = rng.integers(9), rng.integers(3)
            columns = f"{column}:{column + 2}"
            lines += [f"{line}[{first}:{first + 10},{columns}]", f"all_{line}[:,{columns}]"]
    lines += archive("FloatMatrix", [np.ones((4, 3), "f4")], "narrow")
    wanted = expected("FloatMatrix", write("feats.scp", lines))
    assert_close(sequences(build("feats.scp")), wanted)
    top = {"batching": {"type": "frames"}, "outputs": ["example_id", "start", "values"]}
    batches = list(build("feats.scp", top | {"shuffle": True}).batches())
    places = zip(flat(batches), flat(batches, "start"), strict=True)
    assert_close([np.array(flat(batches, "values"))], [np.array([wanted[i][t] for i, t in places])])


@pytest.mark.parametrize("kind", ["FloatMatrix", "CM"])
def test_a_range_may_end_three_rows_late(kind):
    line = archive(kind)[0]
    wanted = expected(kind)[0]
    assert_close(sequences(build(write("r.scp", [f"{line}[2:11]"]))), [wanted[2:]])
    with pytest.raises(tfseq.DataError, match=r"line 1: the range does not fit the shape \[9, 5\]"):
        build(write("r.scp", [f"{line}[2:12]"]))


@pytest.mark.parametrize("mode", "bt")
def test_an_empty_matrix_fits_any_width(mode):
    archive("FloatMatrix", [np.zeros((0, 0), "f4"), np.ones((2, 3), "f4")], mode=mode)
    assert [a.shape for a in sequences(build("a.ark"))] == [(0, 3), (2, 3)]


def test_stored_files_stay_readable():
    folder = ROOT / "tests/fixtures/kaldi"
    found = sequences(build(folder / "feats.scp", base_dir=folder))
    assert len(found) == 5
    np.testing.assert_allclose(found, [np.arange(20).reshape(10, 2)] * 5, atol=0.1)


@pytest.mark.parametrize("mode", "bt")
def test_the_cache_follows_the_archive_and_base_dir(mode):
    for folder, seed in (("x", 0), ("x", 0), ("y", 1), ("x", 2)):
        arrays = made_up("FloatMatrix", [3 + seed], seed)
        archive("FloatMatrix", arrays, mode=mode)
        if not Path(folder).exists() or seed == 2:
            write(f"{folder}/a.ark", Path("a.ark").read_bytes())
        if not Path("feats.scp").exists():
            write("feats.scp", Path("a.scp").read_bytes())
        assert_close(sequences(build("feats.scp", {"cache_dir": "c"}, base_dir=folder)), arrays)
    assert len(list(Path("c").glob("*.tfseq"))) == 2


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        ("text_int", "\ufeffb 1  -2\t3\r\n\r\na 4", [[1, -2, 3], [4]]),
        ("text_float", "b 1.5 2\na 1e2\n", [[1.5, 2], [100]]),
        ("x.csv_int", "b 1,2, 3\na 4\n", [[1, 2, 3], [4]]),
        ("CSV_FLOAT", "b .5,2\na -1\n", [[0.5, 2], [-1]]),
        ("ali", "\ufeffb\t1 2\r\n\r\na\r\n", [[1, 2], []]),
        ("m.ark", "b [\r 1\r 2 ]\ra [\r 3 ]\r", [[[1], [2]], [[3]]]),
        ("m.txt", "b  [\r\n 1\t2\r\n\r\n 3 4 ]\r\na [ 5 6\n]", [[[1, 2], [3, 4]], [[5, 6]]]),
    ],
)
def test_text_as_people_save_it(name, content, wanted):
    data = build(write(name, content), {"outputs": ["values", "length", "example_key"]})
    assert [a.tolist() for a in sequences(data)] == wanted
    assert flat(data.batches(), "example_key") == ["b", "a"]


def test_a_list_of_npy_files():
    arrays = made_up("DoubleMatrix")
    for number, array in enumerate(arrays):
        np.save(f"{number}.npy", array)
    data = build(write("feats.scp", [f"u{n} {n}.npy" for n in range(4)]))
    assert_close(sequences(data), arrays)
    assert data.metadata() == {"dtype": "float32", "shape": (5,)}


@pytest.mark.parametrize("kind", ["FloatMatrix", "CM", "Int32Vector"])
def test_with_a_shape_file_only_the_first_object_is_opened(kind):
    lines = archive(kind) + archive(kind, made_up(kind, [7]), "b")
    wanted, whole = expected(kind, write("feats.scp", lines)), Path("b.ark").read_bytes()
    shapes = write("shape", ["b0 7,5", "other 3,5", "a3 12,5", "a2 30,5", "a1 1,5", "a0 9,5"])
    write("b.ark", "not opened")
    data = build("feats.scp", {"chunking": 8, "batch_size": 1}, shape_file=shapes)
    assert data.report().datasets[""].tokens == 59
    write("b.ark", whole)
    assert_close([np.concatenate(sequences(data))], [np.concatenate(wanted)])
    shapes = write("shape", ["a0 9", "a1 1", "a2 30", "a3 11", "b0 7"])
    with pytest.raises(Exception, match="line 4: there are 12 steps, but the shape file says 11"):
        sequences(build("feats.scp", shape_file=shapes))
    with pytest.raises(tfseq.DataError, match="shape lacks the key 'a1'"):
        build("feats.scp", shape_file=write("shape", ["a0 9"]))


@pytest.mark.parametrize(
    "command",
    ["touch ran |", "touch ran|", "| touch ran", "touch ran |[0:1]", "touch ran |:5", "-"],
)
def test_commands_are_refused(command):
    with pytest.raises(tfseq.DataError, match=r"feats\.scp, line 5: .* is a shell command"):
        build(write("feats.scp", [*archive("FloatMatrix"), f"u {command}"]))
    assert not Path("ran").exists()


def matrix(rows, columns):
    return b"u \0BFM " + struct.pack("<BiBi", 4, rows, 4, columns)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.ark", b"", "holds no utterance"),
        ("x.scp", b"\n", "holds no utterance"),
        ("x.ark", matrix(2**31 - 1, 2**31 - 1), r"x\.ark, offset 7: the file is cut short"),
        ("x.ark", matrix(2**31 - 1, 0), "offset 7: a matrix cannot have the shape"),
        ("x.ark", matrix(-1, 2), "offset 7: expected the size"),
        ("x.ark", matrix(0, 0) + b"v", "offset 17: expected a key"),
        ("x.ark", matrix(0, 0) * 2, "offset 19: the key 'u' is in x.ark already"),
        ("x.ark", b"u \0BCM2 " + struct.pack("<ffii", 0, np.nan, 0, 0), "no finite range"),
        ("x.ark", b"u \0B<Nnet3> a model", "offset 4: expected the size"),
        ("x.ark", "u [ 1 ]\nv [\n 1 2\n 3 ]", "line 4: a row of 1 follows rows of 2"),
        ("x.ark", "u [\n 1 2\nv [ 1 ]", "line 1: the '\\[' is never closed"),
        ("x.ark", "u [\n 1 2\n 1e99 1 ]", "line 3: '1e99' is not a number that fits float32"),
        ("x.ark", "u [ 1 ]\nv 1", r"'v' holds integers of shape \[1\], but the first holds floats"),
        ("x.ark", "u [\n1 ]\nv [\n1 2 ]", r"'v' holds floats of shape \[1, 2\]"),
        ("text_int", "u 1\nv 2 3000000000", "line 2: '3000000000' is not a whole number"),
        ("text_int", "u 1 1_0", "line 1: '1_0' is not"),
        ("text_int", "u 1\nv", "line 2: no numbers follow the key 'v'"),
        ("csv_int", "u 1,", "line 1: '' is not"),
        ("x.scp", "u", "line 1: no path follows"),
        ("x.scp", "u b.ark:3", "line 1: no such file: 'b.ark'"),
        ("x.scp", "u a.ark:9999", r"line 1: a\.ark, offset 9999: the file is cut short"),
        ("x.scp", "u a.ark:3\nu a.ark:3", "line 2: the key 'u' repeats line 1"),
        ("x.scp", "u a.ark:3[5:2]", "line 1: the range '5:2' is not like"),
        ("x.scp", "u a.ark:3[:,0:5]", "line 1: the range does not fit"),
        ("x.scp", "u a.ark:3[:,:,:]", "line 1: the range does not fit"),
    ],
)
def test_bad_files(name, content, message):
    archive("FloatMatrix")
    with pytest.raises(tfseq.DataError, match=message):
        build(write(name, content))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"files": ["a.ark", "a.scp"]}, "mixes the formats 'ark' and 'scp'"),
        ({"files": "a.ark", "base_dir": "."}, "base_dir' is for scp files"),
        ({"files": "a.ark", "file_format": "htk"}, "must be one of 'scp'"),
        ({"files": "a.ark", "dtype": "int8"}, "must be one of 'float32'"),
        ({"files": "a.ark", "sequence": False}, "'a1' has 1 numbers and the first utterance has 9"),
    ],
)
def test_bad_hparams(dataset, message):
    archive("FloatVector")
    with pytest.raises(ValueError, match=message):
        build(**dataset)


def test_inflating_has_a_limit(monkeypatch):
    monkeypatch.setattr("tfseq.sources.kaldi.archives.MAX_INFLATED_BYTES", 1000)
    with pytest.raises(tfseq.DataError, match="at most 1000 bytes"):
        build(write("ali.gz", gzip.compress(b"u " + b"1 " * 1000)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "mode", "name"),
    [
        *((kind, "b", "a.ark") for kind in ("FloatMatrix", "CM", "CM2", "Int32Vector")),
        ("FloatMatrix", "t", "a.ark"),
        ("CM", "b", "a.scp"),
        ("Int32Vector", "b", "ali.gz"),
    ],
)
def test_damaged_files_give_a_clear_error_or_a_result(kind, mode, name):
    write("a.scp", [f"{line}[0:0]" for line in archive(kind, mode=mode)])
    write("ali.gz", gzip.compress(Path("a.ark").read_bytes(), mtime=0))
    errors, survivors = [], []
    for number, content in enumerate(damaged_copies(Path(name).read_bytes(), seed=0)):
        try:
            survivors.append(build(write(f"{number}{name}", content)))
        except tfseq.DataError as error:
            errors.append(str(error))
    assert len(errors) > 50
    assert all(name in error for error in errors)
    for data in survivors[:5]:
        assert sum(map(len, sequences(data))) == data.report().datasets[""].tokens


@pytest.mark.parametrize("most_mapped", [0, 1])
@pytest.mark.parametrize("kind", ["FloatMatrix", "CM"])
def test_more_archives_than_may_stay_mapped(kind, most_mapped, monkeypatch):
    monkeypatch.setattr("tfseq.io.in_place._MOST_MAPPED_FILES", most_mapped)
    lists = [archive(kind, made_up(kind, seed=seed), name) for seed, name in enumerate("abc")]
    lines = [line for in_turn in zip(*lists, strict=True) for line in in_turn]
    wanted = expected(kind, write("feats.scp", lines))
    assert_close(sequences(build("feats.scp")), wanted)
    shapes = [f"{line.split()[0]} {len(array)}" for line, array in zip(lines, wanted, strict=True)]
    assert_close(sequences(build("feats.scp", shape_file=write("shape", shapes))), wanted)


@pytest.mark.parametrize("lengths", [(1,), (900, 1, 3000, 99)])
@pytest.mark.parametrize("kind", ["FloatMatrix", "CM"])
@pytest.mark.parametrize("source", ["a.ark", "a.scp", "shapes"])
def test_an_archive_that_is_rewritten_between_or_during_epochs(source, kind, lengths):
    archive(kind, made_up(kind, (900, 2000)))
    shapes = write("shape", ["a0 900,5", "a1 2000,5"]) if source == "shapes" else None
    data = build("a.scp" if shapes else source, {"batch_size": 1}, shape_file=shapes)
    epoch = data.batches()
    assert epoch[0]["values"].shape == (1, 900, 5)
    archive(kind, made_up(kind, lengths))
    for read in (lambda: epoch[1], lambda: list(data.batches(1))):
        with pytest.raises(tfseq.DataError, match=r"a\.ark: has .* since it was indexed"):
            read()


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.ark", "a [ 1 2 16777217 ]"),
        ("a.ark", "a [\n 1 2 16777217 ]"),
        ("text_float", "a 1 2 16777217"),
        ("csv_float", "a 1,2, 16777217"),
    ],
)
def test_whole_numbers_that_float32_rounds(name, line):
    with pytest.warns(UserWarning, match=f"{name} has whole numbers .* 'float64'"):
        build(write(name, line))
    exact = build(name, dtype="float64")
    assert sequences(exact)[0].ravel().tolist() == [1, 2, 16777217]
    assert not exact.report().warnings
    for harmless in ("16777218", "1.234567e+20"):
        assert not build(write(name, line.replace("16777217", harmless))).report().warnings
