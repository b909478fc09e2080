"""List or clear prepared data. Whatever is cleared is prepared again when it is needed."""

import argparse
import os
import re
from pathlib import Path

import filelock

from tfseq.cli import common
from tfseq.cli.common import Json
from tfseq.errors import DataError, printable
from tfseq.io.files import File, is_url
from tfseq.store.cache import default_folder, inputs_of_entry
from tfseq.store.input_files import are_unchanged
from tfseq.store.manifest import SIDE_FOLDER
from tfseq.store.shard_cache import NAME_DIGITS, REMOTE_FOLDER

EXAMPLES = [
    "tfseq cache list",
    "tfseq cache clear --stale",
    "tfseq cache clear --cache-dir prepared",
]

# The files of an entry start with its name. Any other file in the folder is left alone.
_ENTRY_FILE = re.compile(r"(?P<name>[0-9a-f]{32})\.(tfseq|\w+\.unfinished)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("list", "clear"))
    parser.add_argument("--cache-dir", type=Path, help="default: the user's cache folder")
    parser.add_argument("--stale", action="store_true", help="only what can no longer be used")


def run(arguments: argparse.Namespace) -> Json:
    folder = (arguments.cache_dir or default_folder()).expanduser()
    files_by_entry: dict[str, list[Path]] = {}
    if arguments.cache_dir or folder.exists():  # only the default folder may be missing
        for file_name in sorted(os.listdir(folder)):
            if match := _ENTRY_FILE.fullmatch(file_name):
                files_by_entry.setdefault(match["name"], []).append(folder / file_name)
    entries = []
    for name, paths in files_by_entry.items():
        size = sum(path.stat().st_size for path in paths)
        state, made_from = _state_and_origin(paths)
        if state == "stale" or not arguments.stale:
            if arguments.action == "clear":
                state = _clear(paths, folder / f"{name}.lock")
            entries.append({"name": name, "bytes": size, "state": state, "files": made_from})
    if not arguments.stale:
        entries += _remote_entries(folder / REMOTE_FOLDER, clears=arguments.action == "clear")
    return {"folder": str(folder), "entries": entries}


def show(result: Json) -> None:
    entries = result["entries"]
    rows = [
        (entry["name"][:8], entry["bytes"], entry["state"], ", ".join(entry["files"][:3]))
        for entry in entries
    ]
    common.print_table("Entries", ("name", "bytes", "state", "made from"), rows)
    total = sum(entry["bytes"] for entry in entries)
    print(f"{len(entries):,} entries, {total / 2**20:,.1f} MB, in {printable(result['folder'])}")


def _remote_entries(folder: Path, clears: bool) -> list[Json]:
    """An entry for the copies of each remote corpus. A reader fetches again what is cleared."""
    entries = []
    for own in sorted(folder.glob("[0-9a-f]" * NAME_DIGITS)):
        copies = [*own.glob("shard-*"), *filter(Path.is_file, (own / SIDE_FOLDER).rglob("*"))]
        if copies:
            size, state = (
                sum(path.stat().st_size for path in copies),
                "cleared" if clears else "ready",
            )
            entries.append(
                {"name": own.name, "bytes": size, "state": state, "files": ["a remote corpus"]}
            )
        for path in copies if clears else ():
            path.unlink(missing_ok=True)
    return entries


def _state_and_origin(paths: list[Path]) -> tuple[str, list[str]]:
    """Whether an entry is unfinished, ready or stale, and the files from which it was made."""
    if any(path.suffix == ".unfinished" for path in paths):
        return "unfinished", []
    inputs = inputs_of_entry(paths[0])
    if inputs is None:
        return "stale", []
    recorded = [file.stamp for file in inputs]
    try:
        # Remote files count as unchanged, since a listing should not wait for the network.
        now = [stamp if is_url(stamp.path) else File(stamp.path).stamp() for stamp in recorded]
        is_fresh = are_unchanged(inputs, now)
    except DataError:
        is_fresh = False
    return "ready" if is_fresh else "stale", [stamp.path for stamp in recorded]


def _clear(paths: list[Path], lock: Path) -> str:
    """Remove an entry's files unless another process holds its lock. Return its new state."""
    try:
        with filelock.FileLock(lock, timeout=0):
            for path in paths:
                path.unlink(missing_ok=True)
    except filelock.Timeout:
        return "kept: being prepared"
    return "cleared"
