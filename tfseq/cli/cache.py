"""List or clear prepared data. Whatever is cleared is prepared again when it is needed."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

import filelock

from tfseq.cli import common
from tfseq.errors import DataError, printable
from tfseq.io.files import File, is_url
from tfseq.store.cache import default_folder, stamps_of_entry

EXAMPLES = [
    "tfseq cache list",
    "tfseq cache clear --stale",
    "tfseq cache clear --cache-dir prepared",
]

_OWN_FILE = re.compile(r"([0-9a-f]{32})\.(tfseq|\w+\.unfinished)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("list", "clear"))
    parser.add_argument("--cache-dir", type=Path, help="default: the user's cache folder")
    parser.add_argument("--stale", action="store_true", help="only what can no longer be used")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    folder = (arguments.cache_dir or default_folder()).expanduser()
    groups: dict[str, list[Path]] = {}
    for name in sorted(os.listdir(folder)) if arguments.cache_dir or folder.exists() else []:
        if match := _OWN_FILE.fullmatch(name):
            groups.setdefault(match[1], []).append(folder / name)
    entries = []
    for name, paths in groups.items():
        entry = {"name": name, "bytes": sum(p.stat().st_size for p in paths), **_origin(paths)}
        if entry["state"] == "stale" or not arguments.stale:
            if arguments.action == "clear":
                entry["state"] = _cleared(folder / f"{name}.lock", paths)
            entries.append(entry)
    return {"folder": str(folder), "entries": entries}


def show(result: dict[str, Any]) -> None:
    entries = result["entries"]
    rows = [(e["name"][:8], e["bytes"], e["state"], ", ".join(e["files"][:3])) for e in entries]
    common.print_table("Entries", ("name", "bytes", "state", "made from"), rows)
    total = sum(entry["bytes"] for entry in entries)
    print(f"{len(entries):,} entries, {total / 2**20:,.1f} MB, in {printable(result['folder'])}")


def _origin(paths: list[Path]) -> dict[str, Any]:
    if any(path.suffix == ".unfinished" for path in paths):
        return {"state": "unfinished", "files": []}
    stamps = stamps_of_entry(paths[0])
    try:  # a listing should not wait for the network
        is_fresh = stamps is not None and all(
            is_url(stamp.path) or File(stamp.path).stamp() == stamp for stamp in stamps
        )
    except DataError:
        is_fresh = False
    return {"state": "ready" if is_fresh else "stale", "files": [s.path for s in stamps or ()]}


def _cleared(lock: Path, paths: list[Path]) -> str:
    try:
        with filelock.FileLock(lock, timeout=0):
            for path in paths:
                path.unlink(missing_ok=True)
    except filelock.Timeout:
        return "kept: being prepared"
    return "cleared"
