"""Check every file of a portable corpus against the hashes in its manifest."""

import argparse
from concurrent.futures import ThreadPoolExecutor

from tfseq.cli.common import Json
from tfseq.errors import DataError, printable
from tfseq.store.manifest import Listed, Manifest

EXAMPLES = ["tfseq verify corpus", "tfseq verify s3://bucket/corpus"]

_FILES_AT_ONCE = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="DIR", help="a folder or a URL that 'prepare' wrote")


def run(arguments: argparse.Namespace) -> Json:
    manifest = Manifest.read(arguments.corpus)
    files = manifest.all_files()
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        faults = [fault for fault in pool.map(_fault_of, files) if fault is not None]
    if faults:
        raise DataError(f"{len(faults):,} of {len(files):,} files are bad. {'. '.join(faults)}")
    return {
        "corpus": printable(manifest.folder),
        "examples": manifest.examples,
        "shards": len(manifest.shards),
        "files": len(files),
        "bytes": sum(listed.size for listed in files),
    }


def show(result: Json) -> None:
    print(
        f"{result['corpus']}: all {result['files']:,} files are intact, with "
        f"{result['examples']:,} examples in {result['shards']:,} shard(s)"
    )


def _fault_of(listed: Listed) -> str | None:
    try:
        listed.verify()
    except DataError as error:
        return str(error)
    return None
