import argparse
import importlib
import os
from pathlib import Path

from benchmarks.corpus import write_corpus

SUITES = (
    "text",
    "packed",
    "records",
    "batching",
    "speech",
    "audio",
    "scale",
    "preparing",
    "portable",
    "training",
    "encoder",
    "chat",
    "tokenising",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default all")
    parser.add_argument("--pairs", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="for the corpus; default build/corpus-PAIRS")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    folder = arguments.folder or Path("build", f"corpus-{arguments.pairs}")
    write_corpus(folder, arguments.pairs)
    for name in arguments.suites or SUITES:
        suite = importlib.import_module(f"benchmarks.{name}")
        print(suite.__doc__, flush=True)
        suite.run(folder, arguments.rounds)


main()
