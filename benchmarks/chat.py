"""Packed conversations beside packed plain text, in tokens a second."""

import itertools
import json
import tempfile

import tfseq
from benchmarks.memory import peak_bytes
from benchmarks.timing import measure, verdict

CONVERSATIONS = 50_000
TURNS = 4
LENGTH = 2048
OUTPUTS = ["input_ids", "label_ids", "label_weights", "segment_ids", "positions"]
TEMPLATE = (
    "{% for m in messages %}{{ bos_token + m['role'] + '\\n' + m['content'] + eos_token + '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ bos_token + 'assistant\\n' }}{% endif %}"
)


def write_files(folder, count, repeats=1):
    """Write the same lines as conversations and as plain text. Return the name of the two files."""
    name = folder / f"chat-{count}-{repeats}"
    with (
        (folder / "train.src").open(encoding="utf-8") as lines,
        name.with_suffix(".jsonl").open("w", encoding="utf-8") as chats,
        name.with_suffix(".txt").open("w", encoding="utf-8") as texts,
    ):
        contents = (" ".join([line.strip()] * repeats) for line in itertools.cycle(lines))
        for _ in range(count):
            turns = list(itertools.islice(contents, TURNS))
            roles = itertools.cycle(("user", "assistant"))
            messages = [{"role": next(roles), "content": turn} for turn in turns]
            print(json.dumps({"messages": messages}, ensure_ascii=False), file=chats)
            print(*turns, file=texts)
    return name


def packed(file, cache_dir):
    """The benchmark's builder."""
    dataset = {"files": file, "tokenizer": "bytes"}
    if file.suffix == ".jsonl":
        dataset["chat_template"] = TEMPLATE
    batching = {"type": "packed", "length": LENGTH, "split": True}
    hparams = {"batching": batching, "batch_size": 16, "outputs": OUTPUTS, "seed": 0}
    return tfseq.MonoTextData({"dataset": dataset, "cache_dir": cache_dir, **hparams})


def tokens_of_epoch(data):
    """Read every batch."""
    return sum(batch["input_ids"].size for batch in data.batches())


def from_raw_file(file):
    """Prepare the file, and read an epoch."""
    with tempfile.TemporaryDirectory(dir=file.parent) as empty:
        return tokens_of_epoch(packed(file, empty))


def run(folder, rounds):
    name = write_files(folder, CONVERSATIONS)
    files = {"conversations": name.with_suffix(".jsonl"), "plain text": name.with_suffix(".txt")}
    builders = {case: packed(file, folder / "prepared") for case, file in files.items()}
    cases = {case: lambda data=data: tokens_of_epoch(data) for case, data in builders.items()}
    rate = measure(cases, rounds)
    share = rate["conversations"] / rate["plain text"]
    verdict("Conversations, share of the speed of plain text", share, 0.5, form="{:.0%}")
    measure({"conversations, from the raw file": lambda: from_raw_file(files["conversations"])}, 1)

    longer = [write_files(folder, CONVERSATIONS // 2, n).with_suffix(".jsonl") for n in (4, 16)]
    small, large = (peak_bytes(from_raw_file, file) for file in longer)
    verdict("Peak memory, with four times the tokens", large / small, at_most=1.2, form="{:.2f}x")
