"""Running `tfseq prepare --output` in this process, and reading what it has written."""

import contextlib
import io
import json
from pathlib import Path

import tfseq
from tfseq.cli.main import main


def run(name, hparams, *flags):
    """The exit code, the output and the errors of a subcommand, with the hparams in task.json."""
    Path("task.json").write_text(json.dumps(hparams))
    flags = flags if "--processes" in flags else ("--processes", 1, *flags)
    out, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        code = main([name, "task.json", "--json", *map(str, flags)])
    return code, out.getvalue(), errors.getvalue()


def prepare(hparams, *flags, output="out"):
    """The result of a preparation that must succeed, with its warnings under "errors"."""
    code, out, errors = run("prepare", hparams, "--output", output, *flags)
    assert code == 0, errors
    return json.loads(out) | {"errors": errors}


def refusal(hparams, *flags):
    """The message of a preparation that must fail."""
    code, _, errors = run("prepare", hparams, "--output", "out", *flags)
    assert code == 1
    return errors


def examples(hparams):
    """Each kept example as a dict of lists, in the order of the files."""
    data = tfseq.build(hparams | {"shuffle": False, "batch_size": 1}, allow_code=True)
    return [{key: value.tolist()[0] for key, value in batch.items()} for batch in data.batches()]


def content(folder):
    """The bytes of each file of a corpus, apart from the results of surveys."""
    paths = [path for path in Path(folder).rglob("*") if path.parent.name != "work"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}
