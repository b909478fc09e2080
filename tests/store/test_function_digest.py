"""A `preprocess` function that has changed never gets the cached results of the old one."""

import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
from helpers import ROOT, write

import tfseq
from tfseq.store import cache

# Each makes `f`, which returns the number that stands for N.
PROGRAMS = {
    "constant": "f = lambda x: N",
    "global": "k = N\nf = lambda x: k",
    "closure": "f = (lambda k: lambda x: k)(N)",
    "default": "def f(x, k=N): return k",
    "keyword": "def f(x, *, k=N): return k",
    "helper": "def g(): return N\nf = lambda x: [g() for _ in x][0]",
    "recursive": "def f(x): return f('') if x else N",
    "attribute": "def f(x): return f.k\nf.k = N",
    "set": "k = {'a', str(N), ('b', None)}\nf = lambda x: min(map(str, k - {('b', None)}))",
    "pattern": "import re\nk = re.compile('N')\nf = lambda x: k.pattern",
    "array": "import numpy as np\nk = np.array([N])\nf = lambda x: k[0]",
    "partial": "import functools\nf = functools.partial(lambda x, k: k, k=N)",
    "cached": "import functools\n@functools.lru_cache\ndef f(x): return N",
    "wrapped": "import functools, re\n@functools.wraps(re.escape)\ndef f(x): return N",
    "method": "f = {'0': N}.get",
    "object": "class C:\n def __call__(self, x): return self.k\nf = C()\nf.k = N",
    "base": "class B:\n @property\n def k(self): return N\nclass C(B):\n"
    " def g(self, x): return self.k\nf = C().g",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass C:\n k: int = N\n"
    "f = lambda x: C().k",
    "enum": "import enum\nclass E(enum.Enum):\n A = N\nf = lambda x: E.A.value",
    "module": "import types\nm = types.ModuleType('own')\nm.k = N\nf = lambda x: m.k",
    "inner import": "def f(x):\n import numpy\n return numpy.int64(N)",
}


def defined(program, number=1):
    names = {"__name__": "__main__"}
    exec(program.replace("None", "none").replace("N", str(number)).replace("none", "None"), names)
    return names["f"]


def prepared(function):
    if not Path("f").exists():
        write("f", ["0"])
    dataset = {"files": "f", "preprocess": function}
    (batch,) = tfseq.ScalarData({"dataset": dataset, "cache_dir": "cache"}).batches()
    return batch["data"].item()


def entries():
    return {path: path.stat().st_mtime_ns for path in Path("cache").glob("*.tfseq")}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_a_change_is_noticed_and_the_same_function_is_not_run_again(program):
    assert [prepared(defined(program, number)) for number in (1, 2)] == [1, 2]
    before = entries()
    assert prepared(defined(f"# moved down\n\n{program}")) == 1
    assert len(before) == 2
    assert entries() == before


def test_the_digest_is_the_same_in_other_processes():
    script = "import sys\nfrom tfseq.store.function_digest import function_digest\n"
    for program in PROGRAMS.values():
        script += program.replace("None", "0").replace("N", "1") + "\nprint(function_digest(f))\n"
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, cwd=ROOT
        )
        for seed in "12"
    ]
    assert outputs[0] == outputs[1]
    assert len(set(outputs[0].split())) == len(PROGRAMS)


def test_installing_a_package_counts_if_one_is_used(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for program, expected in [(PROGRAMS["pattern"], 1), (PROGRAMS["array"], 3)]:
        prepared(defined(program))
        Path(f"new-{expected}.dist-info").mkdir()
        prepared(defined(program))
        assert len(entries()) == expected


@pytest.mark.parametrize(
    ("program", "why"),
    [
        ("def f(x):\n with open('k') as file: return file.read()", "'f' uses 'open'"),
        ("import os\nf = lambda x: os.environ['K']", "uses 'environ'"),
        ("def f(x):\n import own\n return own.k", "imports 'own'"),
        ("import own\nk = (own.k for _ in 'a')\nf = lambda x: next(k)", "cannot be read"),
    ],
)
def test_what_cannot_be_decided_is_not_cached(program, why, monkeypatch):
    monkeypatch.setitem(sys.modules, "own", ModuleType("own"))
    for number in (1, 2):
        sys.modules["own"].k = number
        monkeypatch.setenv("K", str(number))
        Path("k").write_text(str(number))
        with pytest.warns(UserWarning, match=f"'dataset.preprocess' are not cached.*{why}"):
            assert prepared(defined(program)) == number
    assert not entries()


def test_the_ids_of_a_text_follow_its_function():
    dataset = {"files": write("f", ["a b a"]), "vocab_file": write("v", ["a", "b"])}
    for words, ids in [("a b a", [4, 5, 4]), ("a b b", [4, 5, 5])]:  # the same words, in order
        hparams = {"dataset": dataset | {"preprocess": {"a b a": words}.get}, "cache_dir": "cache"}
        (batch,) = tfseq.MonoTextData(hparams).batches()
        assert batch["text_ids"][0, 1:-1].tolist() == ids


def test_an_interrupted_preparation_does_not_preprocess_again(monkeypatch, capsys):
    monkeypatch.setattr("tfseq.io.lines._BLOCK_BYTES", 2)
    monkeypatch.setattr(cache, "_LEAST_RUN_SECONDS", 0)
    monkeypatch.setattr(cache.time, "monotonic", lambda: 0)  # every block ends a run

    def function(line):
        if line == "3" and "K" in vars(os):
            raise KeyboardInterrupt
        print(line, end="")
        return line

    hparams = {"dataset": {"files": write("f", [1, 2, 3, 4]), "preprocess": function}}
    hparams |= {"cache_dir": "cache", "shuffle": False, "num_parallel_calls": 1}
    monkeypatch.setattr(os, "K", 1, raising=False)
    with pytest.raises(KeyboardInterrupt):
        tfseq.ScalarData(hparams)
    monkeypatch.delattr(os, "K")
    (batch,) = tfseq.ScalarData(hparams).batches()
    assert batch["data"].tolist() == [1, 2, 3, 4]
    assert capsys.readouterr().out == "1234"
