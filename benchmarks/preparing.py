"""`tfseq prepare --output` on two processes against one, as whole commands, in pairs a second."""

import json
import shutil
import subprocess
import sys
from functools import partial

from benchmarks.corpus import SIDES, write_corpus
from benchmarks.encoder import TRAINING_SENTENCES, _sentencepiece_model
from benchmarks.scale import GROWTH
from benchmarks.timing import measure, verdict


def run(folder, rounds):
    lines = (folder / "train.src").read_text("utf-8").splitlines()
    model = _sentencepiece_model(folder, lines[:TRAINING_SENTENCES])
    # Words are looked up so quickly that starting would be most of a small corpus's time.
    large = folder / "more-pairs"
    write_corpus(large, GROWTH * len(lines))
    tasks = {
        "Words": _task(large, [{"vocab_file": f"vocab.{side}"} for side in SIDES]),
        "SentencePiece": _task(folder, [{"tokenizer": model.name}] * len(SIDES)),
    }
    for name, task in tasks.items():
        cases = {f"{name}, --processes {count}": partial(_prepare, task, count) for count in (1, 2)}
        one, two = measure(cases, rounds).values()
        verdict(f"{name}: two processes against one", two / one, at_least=1.6, form="{:.2f}x")


def _task(folder, vocabularies):
    source, target = (
        {"files": f"train.{side}", **vocab} for side, vocab in zip(SIDES, vocabularies, strict=True)
    )
    path = folder / "preparing.json"
    sides = {"source_dataset": source, "target_dataset": target}
    path.write_text(json.dumps({"type": "PairedTextData", **sides}))
    return path


def _prepare(task, processes):
    """Prepare the corpus afresh, and return its number of pairs."""
    output = task.with_name("prepared")
    shutil.rmtree(output, ignore_errors=True)
    flags = ["--output", output, f"--processes={processes}", "--json", "--verbosity=-1"]
    printed = subprocess.check_output([sys.executable, "-m", "tfseq", "prepare", task, *flags])
    return json.loads(printed)["corpora"][0]["examples"]
