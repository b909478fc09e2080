"""Tokenising lines with GPT-2's tokenizer.json into a cache on disk, in tokens a second.

Every pass loads the tokenizer anew and has an empty cache folder. tfseq's pass is the whole of
making a builder and counting its batches. `datasets` gets lines that are in Arrow already, and maps
them in batches, keeping ids alone. It runs in one process with the library's threads, and in a
process for each core; the faster counts. Both are checked to give the same number of tokens.
The library's own call is timed too, on lines that are in memory, with the ids left inside it.
"""

import itertools
import os
import tempfile

import datasets
import tokenizers
from huggingface_hub import hf_hub_download

import tfseq
from benchmarks.timing import measure, verdict

LINES, BATCH_LINES = 100_000, 1000


def run(folder, rounds):
    path = folder / f"lines-{LINES}.txt"
    with (folder / "train.src").open(encoding="utf-8") as lines:
        path.write_text("".join(itertools.islice(lines, LINES)), "utf-8")
    tokenizer_file = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    datasets.disable_progress_bars()
    table = datasets.Dataset.from_text(str(path), cache_dir=str(folder / "datasets"))
    texts = list(table["text"])

    def with_tfseq(empty):
        dataset = {"files": path, "tokenizer": tokenizer_file, "bos_token": "", "eos_token": ""}
        data = tfseq.MonoTextData({"dataset": dataset, "cache_dir": empty})
        data.num_batches()
        return lambda: sum(int(batch["length"].sum()) for batch in data.batches())

    def with_datasets(empty, processes=None):
        mapped = table.map(
            _ids_of,
            batched=True,
            fn_kwargs={"tokenizer": _loaded(tokenizer_file)},
            remove_columns=["text"],
            num_proc=processes,
            cache_file_name=f"{empty}/ids.arrow",
            new_fingerprint="ids",  # or else it would hash the tokenizer
        )
        return lambda: sum(len(chunk.flatten()) for chunk in mapped.data["input_ids"].chunks)

    def library_alone():
        encode = _encoder_of(_loaded(tokenizer_file))
        for first in range(0, LINES, BATCH_LINES):
            encode(texts[first : first + BATCH_LINES], add_special_tokens=False)
        return tokens

    with tempfile.TemporaryDirectory(dir=folder) as empty:
        tokens = with_tfseq(empty)()
        assert tokens == with_datasets(empty)()

    def from_scratch(prepare, *arguments):
        def case():
            with tempfile.TemporaryDirectory(dir=folder) as empty:
                prepare(empty, *arguments)
            return tokens

        return case

    print(f"  tokenizers {tokenizers.__version__}, datasets {datasets.__version__}")
    cases = {
        "tfseq": from_scratch(with_tfseq),
        "datasets / one process": from_scratch(with_datasets),
        "datasets / a process a core": from_scratch(with_datasets, os.cpu_count()),
        "the library's call alone": library_alone,
    }
    rate = measure(cases, rounds)
    verdict("Against datasets.map(batched=True)", rate["tfseq"] / rate["datasets"], 2)
    verdict("  the library's call alone", rate["the library's call alone"] / rate["datasets"])


def _loaded(file):
    tokenizer = tokenizers.Tokenizer.from_file(file)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _encoder_of(tokenizer):
    return getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)


def _ids_of(batch, tokenizer):
    encode = _encoder_of(tokenizer)
    return {"input_ids": [each.ids for each in encode(batch["text"], add_special_tokens=False)]}
