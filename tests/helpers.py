"""Writing small corpora into the test's folder, and reading batches as plain Python."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import tfseq
from tfseq.cli.main import main

ROOT = Path(__file__).parents[1]
CONFORMANCE = Path(
    os.environ.get("TFSEQ_CONFORMANCE") or ROOT / "tests/conformance/cases"
).resolve()


def write(name, content):
    """Write bytes, a string or a list of lines, and return the name."""
    if not isinstance(content, str | bytes):
        content = "".join(f"{line}\n" for line in content)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def text(content, vocab="abcdefgh", name="text", **keys):
    """The hparams of a text dataset. Its words a to h have the ids 4 to 11."""
    files = write(f"{name}.txt", content)
    return {"files": files, "vocab_file": write(f"{name}.vocab", list(vocab)), **keys}


def mono(content, dataset=None, **top):
    """Unshuffled unless asked."""
    return tfseq.MonoTextData({"dataset": text(content, **dataset or {}), "shuffle": False, **top})


def of_lengths(lengths):
    """Lines with so many tokens each."""
    return [" ".join("abcdefgh"[(i + j) % 8] for j in range(n)) for i, n in enumerate(lengths)]


def numbered(count, dataset=None, **top):
    """Shuffled, with example ids. Example i has i % 9 tokens and 2 markers."""
    lines = of_lengths(i % 9 for i in range(count))
    return mono(lines, dataset, **{"shuffle": True, "outputs": ["example_id", "length"], **top})


def framed(lengths, dataset=None, **top):
    """Array datasets by name, in which step t of example i holds 1000 * (i + 1) + t."""
    by_name = lengths if isinstance(lengths, dict) else {"": lengths}
    datasets = [
        {
            "data_type": "array",
            "data_name": name,
            "arrays": [1000 * (i + 1) + np.arange(n) for i, n in enumerate(own)],
            **(dataset or {}),
        }
        for name, own in by_name.items()
    ]
    return tfseq.MultiAlignedData({"datasets": datasets, "seed": 0, **top})


def example(**features):
    """A serialised tf.train.Example, made without tfseq."""
    import tensorflow as tf

    message = tf.train.Example()
    for name, values in features.items():
        values = values if isinstance(values, list) else [values]
        if values:
            kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
            getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString()


def write_records(name, records, compression=""):
    """Write a TFRecord file with TensorFlow's own writer, and return the name."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(name, compression) as writer:
        for record in records:
            writer.write(record)
    return name


def plain(value):
    """An array or tensor as nested lists, with strings as `str`. Sparse rows lose their gaps."""
    if hasattr(value, "dense_shape"):
        rows = [[] for _ in range(int(value.dense_shape[0]))]
        for (row, *_), entry in zip(plain(value.indices), plain(value.values), strict=True):
            rows[row].append(entry)
        return rows
    if hasattr(value, "to_list"):  # a ragged tensor
        value = value.to_list()
    elif isinstance(value, np.ndarray) or hasattr(value, "numpy"):
        value = np.asarray(value).tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def batches(dataset):
    """Each batch as a dict of nested lists."""
    return [{key: plain(value) for key, value in batch.items()} for batch in dataset]


def column(dataset, key="example_id"):
    """One key of each batch."""
    return [plain(batch[key]) for batch in dataset]


def flat(dataset, key="example_id"):
    """One key of each row."""
    return [row for batch in column(dataset, key) for row in batch]


def start_python(script, *arguments, **options):
    """Start a new interpreter that finds this checkout's tfseq and this one's libraries."""
    folders = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(folders)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, timeout=120):
    """The process's exit code, output and errors. A hang fails the test."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return process.returncode, out, err


def run_python(script, *arguments, timeout=120):
    """The output of a script that must succeed."""
    code, out, err = finish(start_python(script, *arguments), timeout)
    assert code == 0, err
    return out


def command(capsys, *arguments):
    """The exit code, output and errors of the tfseq command."""
    capsys.readouterr()
    try:
        code = main(list(map(str, arguments)))
    except SystemExit as stop:
        code = stop.code
    return code, *capsys.readouterr()


def result(capsys, *arguments):
    """What a command that must succeed prints as JSON."""
    code, out, err = command(capsys, *arguments, "--json")
    assert code == 0, err
    return json.loads(out)


def run_example(name, *arguments):
    """The output of one of the examples."""
    script = """
        import os, runpy, sys
        del sys.argv[0]
        sys.path.insert(0, os.path.dirname(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    return run_python(script, ROOT / "examples" / name, *arguments, timeout=400)


def sequences(data, name=""):
    """A dataset's `values` in the order of epoch 0: a dense array an example, without padding."""
    prefix, found = f"{name}_" if name else "", []
    for batch in data.batches():
        values, lengths = dense(batch[f"{prefix}values"]), batch[f"{prefix}length"]
        found += [row[:length] for row, length in zip(values, lengths, strict=True)]
    return found


def dense(value):
    """A sparse or dense value of a batch as a NumPy array."""
    if not hasattr(value, "dense_shape"):
        return np.asarray(value)
    entries = np.asarray(value.values)
    array = np.zeros(np.asarray(value.dense_shape), entries.dtype)
    array[tuple(np.asarray(value.indices).T)] = entries
    return array


def damaged_copies(content, seed, count=150):
    """Cut and mutated versions of a file's bytes. Half of the changes hit its first 64 bytes."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        copy = bytearray(content)
        place = int(rng.integers(min(len(copy), 64) if rng.random() < 0.5 else len(copy)))
        match int(rng.integers(5)):
            case 0:
                del copy[place:]
            case 1:
                del copy[place : place + int(rng.integers(1, 9))]
            case 2:
                copy[place] = int(rng.integers(256))
            case 3:
                copy[place : place + 4] = rng.choice([b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff"])
            case 4:
                copy[place:place] = rng.choice([b"9" * 20, b"-", b" ", b"\n", b"|", b"["])
        yield bytes(copy)
