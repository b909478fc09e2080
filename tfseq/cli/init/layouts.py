"""Sorting the command's paths into splits, and choosing what looks at them."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from tfseq.cli.common import Json
from tfseq.cli.init import lines, samples, speech
from tfseq.cli.init.draft import TABLE_SETTINGS, Draft, Hint, Noted, Request, listed, value_of
from tfseq.cli.init.tables import draft_of_table
from tfseq.errors import DataError, printable
from tfseq.io.files import File, absolute_path, find_files, is_pattern, is_url
from tfseq.sources.tables.readers import format_by_suffix

_WHOLE_WORD = "(?<![A-Za-z])({})(?![A-Za-z])"
_SPLIT_NAME = re.compile(_WHOLE_WORD.format("train|dev|val|valid|validation|test|eval"))
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")  # as in Hugging Face's train-00000-of-00002.parquet
_PLACEHOLDER = "{split}"
_ID_SUFFIXES = (".bin", ".idx", ".npy")
_OTHER_SUFFIXES = (
    ".tfrecord",
    ".tfrecords",
    ".scp",
    ".ark",
    ".htk",
    ".mlf",
    ".ctf",
    ".hdf",
    ".msgpack",
)
_LIBRISPEECH_TEXT = ".trans.txt"
_MOST_PATHS_LISTED = 3
_DEEPEST_FOLDER = 3


def draft_of(inputs: Sequence[str], request: Request) -> Draft:
    """Draft the hparams for these files, folders and globs, or raise an error with what to pass."""
    paths = list(dict.fromkeys(map(_tidied, inputs)))
    if len(paths) == 1 and os.path.isdir(paths[0]):
        paths = _splits_in(paths[0]) or paths
    templates, names = _split_templates(paths)
    train = [template.replace(_PLACEHOLDER, "train") for template in templates]
    draft = _draft_of_split(train, request)
    _refuse_unused_flags(draft, request)
    first = draft.datasets[0]
    if "column" in first and len(files := find_files(first["files"])) > 1:
        draft.notes.append(f"These are read as one: {listed([file.path for file in files])}.")
    if names:
        _add_splits(draft, templates, names, request)
    else:
        fractions = {"train": 0.9, "val": 0.1}
        draft.hparams["splits"] = Hint(fractions, "hold some out, for tfseq.build_splits")
    draft.hparams["seed"] = 1
    if any(dataset.get("quoting") in samples.QUOTING_GUESSES for dataset in draft.datasets):
        draft.notes.append("Some cells start with a quote, so check the guess at 'quoting'.")
    return draft


def _tidied(path: str) -> str:
    """Return a path that exists or a glob that matches. A folder loses its last slash."""
    path = os.path.expanduser(path)
    if not os.path.isdir(path):
        find_files(path)[0].stamp()
    return path if is_url(path) else str(PurePath(path))


def _entries(folder: str) -> list[str]:
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    return [str(PurePath(folder, name)) for name in names]


def _splits_in(folder: str) -> list[str]:
    """Return what is named after a split in a folder, if that includes train."""
    if _kaldi_list(folder):
        return []
    found = {}
    for path in _entries(folder):
        name = _SPLIT_NAME.search(os.path.basename(path))
        if name and not path.endswith((".yaml", ".yml", ".classes.json")):
            found[path] = name[0]
    # Alone, a folder or a recording of that name may be the class "train" among other sounds.
    is_plain = len(set(found.values())) > 1 or all(format_by_suffix(File.named(p)) for p in found)
    return list(found) if is_plain and "train" in found.values() else []


def _split_templates(paths: list[str]) -> tuple[list[str], list[str]]:
    """Return the paths with {split} in them, and the splits' names. Without splits, `paths`."""
    shared = len(_common_start(paths).rpartition(os.sep)[0])
    by_split: dict[str, list[str]] = {}
    for path in paths:
        match = _SPLIT_NAME.search(path, shared)
        name = match[0] if match else ""
        rest = path[shared:]
        if name:
            rest = re.sub(_WHOLE_WORD.format(name), _PLACEHOLDER, rest)
        by_split.setdefault(name, []).append(path[:shared] + rest)
    names = sorted(filter(None, by_split), key=lambda name: name != "train")
    if len(names) < 2:
        return paths, []
    by_split = {name: _with_shards_as_glob(own, name) for name, own in by_split.items()}
    templates = by_split[names[0]]
    if names[0] != "train" or any(set(other) != set(templates) for other in by_split.values()):
        raise DataError(
            f"{listed(paths)} seem to be splits, but are not train and others that differ only in "
            "that name. Pass those of train alone, or a glob in quotes for each split, such as "
            "'train-*.parquet' 'test-*.parquet'"
        )
    return templates, names


def _with_shards_as_glob(templates: list[str], split: str) -> list[str]:
    """Return one glob for all of a split's shards, since splits have unequally many."""
    pattern = _SHARD_NUMBER.sub("-*-of-*", glob.escape(templates[0]))
    paths = {template.replace(_PLACEHOLDER, split) for template in templates}
    are_all = _SHARD_NUMBER.search(templates[0]) and paths == set(
        glob.glob(pattern.replace(_PLACEHOLDER, split))
    )
    return [pattern] if are_all else templates


def _add_splits(draft: Draft, templates: list[str], names: list[str], request: Request) -> None:
    """Put {split} in the paths that were drafted for train, and check the other splits' files."""
    for dataset in draft.datasets:
        for key in ("files", "segments_file", "base_dir"):
            if isinstance(dataset.get(key), str):
                dataset[key] = _templated(dataset[key], templates)
        if isinstance(dataset["files"], list):
            dataset["files"] = [_templated(path, templates) for path in dataset["files"]]
        for name in names[1:]:
            _check_split(dataset, name, request)
    for name in names[1:]:
        _refuse_unread_files(draft, templates, name)
    draft.hparams["splits"] = Noted(names, "each fills {split}; tfseq.build_splits builds all")
    draft.found += f", with the splits {', '.join(names)}"


def _templated(path: str, templates: list[str]) -> str:
    """Put {split} in a path that lies in one of train's own files or folders."""
    if is_url(path):
        return next((t for t in templates if t.replace(_PLACEHOLDER, "train") == path), path)
    whole = PurePath(absolute_path(path))
    for template in (PurePath(absolute_path(template)) for template in templates):
        for start in map(str, (template, *template.parents)):
            train = start.replace(_PLACEHOLDER, "train")
            if _PLACEHOLDER in start and whole.is_relative_to(train):
                return str(start / whole.relative_to(train))
    return path


def _paths_of(dataset: Json, split: str) -> list[str]:
    files = dataset["files"]
    paths = [files] if isinstance(files, str) else files
    return [path.replace(_PLACEHOLDER, split) for path in paths]


def _refuse_unread_files(draft: Draft, templates: list[str], split: str) -> None:
    """Refuse a split whose folder holds files that the paths made for train would miss."""
    paths = [path for dataset in draft.datasets for path in _paths_of(dataset, split)]
    read = {absolute_path(file.path) for file in find_files(set(paths))}
    for folder in (template.replace(_PLACEHOLDER, split) for template in templates):
        if os.path.isdir(folder) and not _kaldi_list(folder):
            for file in find_files(_contents(folder)):
                if absolute_path(file.path) not in read:
                    raise DataError(
                        f"{file}: train has no such file. Pass a glob in quotes for each split"
                    )


def _check_split(dataset: Json, split: str, request: Request) -> None:
    """Refuse a split that lacks one of train's files or columns, as a test set may lack labels."""
    paths = _paths_of(dataset, split)
    try:
        file = find_files(paths)[0]
        file.stamp()
        if "column" not in dataset or value_of(dataset.get("file_format")) == "conll":
            return
        table = samples.resample(dataset, paths, request)
        dataset |= {key: value for key, value in table.keys.items() if key not in dataset}
        columns = dataset["column"]
        if dataset.get("data_type") != "audio" and columns != speech.LHOTSE_TEXT:
            names = map(table.find, [columns] if isinstance(columns, str) else columns)
            dataset |= {
                key: value for key, value in table.dataset(*names).items() if key not in dataset
            }
    except DataError as error:
        problem = str(error).rstrip(".")
        raise DataError(f"{problem}. Leave {split} out if it is not like train") from error


def _draft_of_split(paths: list[str], request: Request) -> Draft:
    for path in paths:
        if listing := _kaldi_list(path):
            folder = os.path.dirname(listing)
            if not all(other == path or os.path.dirname(other) == folder for other in paths):
                raise DataError(f"Pass one of Kaldi's data folders for each split: {listed(paths)}")
            return speech.draft_of_kaldi(listing, request)
    paths = [content for path in paths for content in _contents(path)]
    if recordings := [path for path in paths if samples.is_recording(path)]:
        transcripts = [path for path in paths if not samples.is_recording(path)]
        return speech.draft_of_recordings(_files(recordings), _files(transcripts) or None, request)

    first = find_files(paths[0])[0]
    if first.path.lower().endswith(_ID_SUFFIXES):
        without_indices = [path for path in paths if not path.endswith(".idx")]
        return lines.draft_of_ids(_files(without_indices or paths), request)
    if first.path.lower().endswith(_OTHER_SUFFIXES):
        raise DataError(f"{first}: init does not know this format; docs/formats.md has its hparams")
    try:
        return _draft_of_text(paths, first, request)
    except DataError as error:
        # The readers' errors name hparams, and there is no file yet in which to set them.
        if not any(f"'{key}'" in str(error) for key in TABLE_SETTINGS):
            raise
        raise DataError(f"{str(error).rstrip('.')}. Pass it as --set HPARAM=VALUE") from error


def _draft_of_text(paths: list[str], first: File, request: Request) -> Draft:
    """Draft the hparams for tables, CoNLL or plain lines."""
    files = _files(paths)
    file_format = request.settings.get("file_format") or format_by_suffix(first)
    if file_format == "conll":
        return lines.draft_of_conll(files, request)
    if file_format is not None and (file_format != "tsv" or "file_format" in request.settings):
        return draft_of_table(samples.sample_table(files, request), request)

    start = lines.Start.of(first, request)
    if file_format is None and start.are_objects:
        return draft_of_table(samples.sample_table(files, request, file_format="jsonl"), request)
    if request.task == "tagging" or (request.task is None and lines.is_conll(first, start)):
        return lines.draft_of_conll(files, request)
    if file_format == "tsv":
        return draft_of_table(samples.sample_table(files, request), request)
    return lines.draft_of_lines(paths, files, start, request)


def _kaldi_list(path: str) -> str | None:
    """Return the wav.scp or feats.scp that a path names, or that its folder holds."""
    if os.path.basename(path) in speech.KALDI_LISTS:
        return path
    lists = (str(PurePath(path, name)) for name in speech.KALDI_LISTS)
    return next(filter(os.path.isfile, lists), None)


def _contents(path: str) -> list[str]:
    """Return what a folder stands for: its files, or globs for its recordings and transcripts."""
    if not os.path.isdir(path):
        return [path]
    entries = _entries(path)
    files = [entry for entry in entries if os.path.isfile(entry) and not _is_about_data(entry)]
    for depth in range(_DEEPEST_FOLDER + 1):
        folders = str(PurePath(glob.escape(path), *["*"] * depth))
        found = filter(samples.is_recording, glob.iglob(os.path.join(folders, "*")))
        if suffixes := sorted({PurePath(recording).suffix for recording in found}):
            if tables := [file for file in files if format_by_suffix(File.named(file))]:
                return tables  # such as the metadata.csv that lists the recordings
            patterns = [os.path.join(folders, f"*{end}") for end in (*suffixes, _LIBRISPEECH_TEXT)]
            return [pattern for pattern in patterns if next(glob.iglob(pattern), None)]
    if not files:
        raise DataError(
            f"{printable(path)}: holds no data that is known. Pass the files themselves"
        )
    return files


def _is_about_data(path: str) -> bool:
    """Return True for a file that describes a corpus, and is no part of it."""
    name = os.path.basename(path).lower()
    is_hparams = name.endswith((".yaml", ".yml", ".classes.json"))
    is_hugging_faces = name in ("dataset_info.json", "state.json")
    return is_hparams or is_hugging_faces or name.startswith(("readme", "license", "licence"))


def _files(paths: list[str]) -> str | list[str]:
    """Return the hparam `files`. Many paths become a glob, if one matches just those."""
    if len(paths) == 1:
        return paths[0]
    if len(paths) > _MOST_PATHS_LISTED and not any(is_url(p) or is_pattern(p) for p in paths):
        start = _common_start(paths).rstrip("0123456789")
        depth = paths[0].count(os.sep, len(start))
        pattern = glob.escape(start) + f"*{os.sep}" * depth + f"*{PurePath(paths[0]).suffix}"
        if sorted(glob.glob(pattern)) == sorted(paths):
            return pattern
    return paths


def _common_start(paths: list[str]) -> str:
    return os.path.commonprefix(paths)  # noqa: RUF071 (a part of a name counts too)


def _refuse_unused_flags(draft: Draft, request: Request) -> None:
    """Refuse a flag that has had no effect, since the user expects one."""
    keys = {key for dataset in draft.datasets for key in dataset}
    unused = [f"--set {key}" for key in request.settings if key not in keys]
    if not request.allows(draft.task):
        unused.append(f"--task {request.task}")
    if request.columns and "column" not in keys:
        unused.append("--column")
    labels = [dataset for dataset in draft.datasets if dataset.get("data_name") == "label"]
    if request.label is not None and not any("column" in dataset for dataset in labels):
        unused.append("--label")
    if request.tokenizer != "bytes" and "tokenizer" not in keys:
        unused.append("--tokenizer")
    if unused:
        raise ValueError(f"{unused[0]} does not fit these files, which are for {draft.found}")
