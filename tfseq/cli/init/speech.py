"""Drafting the hparams for speech: manifests, Kaldi's data folders, and folders of recordings."""

import os
from pathlib import PurePath

from tfseq.cli.common import Json
from tfseq.cli.init import samples, tasks
from tfseq.cli.init.draft import Draft, Hint, Noted, Request, listed
from tfseq.cli.init.samples import Table
from tfseq.errors import DataError, quoted
from tfseq.io.files import File, absolute_path, find_files
from tfseq.io.lists import read_entries
from tfseq.sources.audio.recordings import open_recording
from tfseq.sources.audio.stored import StoredAudio
from tfseq.sources.kaldi.lists import split_offset
from tfseq.sources.tables.json_files import look_up

KALDI_LISTS = ("wav.scp", "feats.scp")
LHOTSE_TEXT = "supervisions.0.text"

_USUAL_RATE = 16000
_TRANSCRIPTS = (
    *("text", "sentence", "transcript", "transcription", "normalized_text", "wrd", "words"),
    *("txt", "json.text", "json.transcript"),
)
_LABELS = ("label", "class", "intent", "cls", "json.label")
_BYTES = ("audio.bytes", "audio", "speech.bytes", "speech", "wav.bytes", "wav")
_SPEECH = ("speech_values", "speech_length")


def draft_of_manifest(
    table: Table, columns: list[str], label: str | None, request: Request
) -> Draft | None:
    """Draft the hparams for a table with recordings or their paths. None if it has neither."""
    if not request.allows("speech"):
        return None
    if "recording.sources" in table.columns:
        return _lhotse_cuts(table, request)
    keys = _recordings_in(table, columns, request)
    if keys is None:
        return None
    audio = _audio(keys)
    columns = [name for name in columns if name != keys.get("column")]
    text = columns[0] if columns else table.named(*_TRANSCRIPTS)
    if label is None and text is None:
        label = table.named(*_LABELS)
    if label is not None:
        scores = samples.are_scores(table.columns[label])
        draft = _classes(audio, tasks.label_dataset(table.dataset(label), scores, request))
        draft.found += f" in {quoted(label)}"
    elif text is not None:
        draft = _recognition(audio, table.dataset(text), request)
        draft.found += f" in {quoted(text)}"
    else:
        draft = _unlabelled(audio, "--column TRANSCRIPT or --label CLASS")
    return draft


def _recordings_in(table: Table, columns: list[str], request: Request) -> Json | None:
    """Return the hparams that read a table's recordings, or None if it has none."""
    with_bytes = table.holding(lambda value: isinstance(value, bytes))
    with_paths = table.holding(samples.is_recording)
    if members := [name for name in with_bytes if samples.is_recording(name)]:
        chosen = [name for name in columns if name in members] or members
        return table.keys | {"column": chosen[0]} | _signal()
    for name in with_bytes:
        outer = name.removesuffix(".bytes")
        if name.lower() in _BYTES or f"{outer}.path" in with_paths:
            return table.keys | {"column": outer} | _signal()
    with_paths = [name for name in columns if name in with_paths] or with_paths
    if len(with_paths) > 1:
        raise table.unclear(f"{listed(with_paths)} all name recordings", "one as --column")
    if not with_paths:
        return None

    [name] = with_paths
    keys = table.keys | {"column": name}
    if table.named("client_id") and name == "path" and "quoting" not in request.settings:
        table.keys["quoting"] = keys["quoting"] = Noted(False, "in Common Voice, quotes are text")
    # Without an offset, no duration is read: the recordings' own lengths are exact.
    if offset := table.named("offset"):
        keys["offset_column"] = offset
        if duration := table.named("duration"):
            keys["duration_column"] = duration
    path = str(samples.filled(table.columns[name])[0]).strip()
    base_dir, recording = _located(path, table.file, request)
    if base_dir.get("base_dir") != os.path.dirname(absolute_path(table.file.path)):
        keys |= base_dir
    return keys | request.given("base_dir") | _signal(StoredAudio(recording))


def _lhotse_cuts(table: Table, request: Request) -> Draft:
    path = look_up(samples.filled(table.columns["recording.sources"])[:1], "0.0.source", "")
    base_dir, recording = _located(str(path), table.file, request)
    keys = table.keys | {"column": "recording.sources"} | base_dir
    audio = _audio(keys | _signal(StoredAudio(recording)))
    texts = [look_up(cell, "0.text", None) for cell in table.columns.get("supervisions", [])]
    if not samples.filled(texts):
        return _unlabelled(audio, "cuts whose supervisions have a text")
    table.columns[LHOTSE_TEXT] = texts
    return _recognition(audio, table.dataset(LHOTSE_TEXT), request)


def draft_of_kaldi(listing: str, request: Request) -> Draft:
    """Draft the hparams for the data folder that holds this wav.scp or feats.scp."""
    file, folder = File(listing), os.path.dirname(listing)
    entry = next(read_entries([file]), None)
    if entry is None:
        raise DataError(f"{file}: is empty")
    entry.listed_file(entry.value, None)  # this refuses a shell command
    path, offset = split_offset(
        entry.value.partition("[")[0] if entry.value[-1:] == "]" else entry.value
    )
    base_dir, recording = _located(path, file, request)
    keys = {"files": listing, **base_dir}
    if os.path.basename(listing) == "feats.scp":
        step = Noted(10, "a guess: the frame shift, by which seconds are counted")
        speech = {"data_name": "speech", "data_type": "kaldi", **keys, "step_ms": step}
    else:
        if os.path.isfile(segments := os.path.join(folder, "segments")):
            keys["segments_file"] = segments
        speech = _audio(keys | _signal(StoredAudio(recording, offset)))
    if not os.path.isfile(text := os.path.join(folder, "text")):
        return _unlabelled(speech, "a folder that has a file named text")
    draft = _recognition(speech, _keyed(text), request)
    draft.found += " in a Kaldi data folder"
    return draft


def draft_of_recordings(
    files: str | list[str], transcripts: str | list[str] | None, request: Request
) -> Draft:
    """Draft the hparams for audio files, with keyed transcripts or in a folder for each class."""
    recordings = find_files(files)
    audio = _audio({"files": files} | _signal(StoredAudio(recordings[0])))
    if transcripts:
        text = find_files(transcripts)[0]
        entry = next(read_entries([text]), None)
        if entry is None or entry.key not in {PurePath(file.path).stem for file in recordings}:
            raise DataError(
                f"{text}: does not start with the name of a recording. Pass transcripts with lines "
                "such as 'take1 good morning' for take1.wav, or a table of paths and texts"
            )
        return _recognition(audio, _keyed(transcripts), request)
    folders = {PurePath(file.path).parent for file in recordings}
    if len(folders) > 1 and len({folder.parent for folder in folders}) == 1:
        label = {"files": files, "file_format": Noted("paths", "the class is the folder's name")}
        return _classes(audio, tasks.label_dataset(label, False, request))
    return _unlabelled(audio, "a file of lines such as 'take1 good morning' beside them")


def _located(path: str, listing: File, request: Request) -> tuple[Json, File]:
    """Return the hparam `base_dir` under which a listed file exists, and that file."""
    path = os.path.expanduser(path.replace("\\", "/"))
    folder = PurePath(absolute_path(listing.path)).parent
    # Common Voice has its clips in a folder. Kaldi's recipes run two levels above a data folder.
    starts = [folder, folder / "clips", os.getcwd(), *folder.parents]
    if "base_dir" in request.settings:
        starts = [os.path.expanduser(str(request.settings["base_dir"]))]
    for start in map(str, starts):
        if os.path.isfile(found := os.path.join(start, path)):
            base_dir = request.given("base_dir") if os.path.isabs(path) else {"base_dir": start}
            return base_dir, File(found)
    raise DataError(
        f"{listing}: names {quoted(path, 300)}, which is not found. Pass the folder where such "
        "paths start, as --set base_dir=FOLDER"
    )


def _signal(first: StoredAudio | None = None) -> Json:
    """Return the hparams that bring all recordings to one rate. Telephone speech keeps its own."""
    rate = _USUAL_RATE
    if first is not None:
        with open_recording(first) as recording:
            rate = min(rate, recording.header.rate)
    convert = Noted(True, "resample or mix recordings that differ")
    return {"sample_rate": rate, "channels": 1, "convert": convert}


def _audio(keys: Json) -> Json:
    return {
        "data_name": "speech",
        "data_type": "audio",
        **keys,
        "max_seconds": Hint(30, "drop longer utterances; the report counts them"),
    }


def _keyed(files: str | list[str]) -> Json:
    return {"files": files, "keyed": Noted(True, "each line starts with its utterance's key")}


def _recognition(speech: Json, text: Json, request: Request) -> Draft:
    markers = {
        "bos_token": Noted("", "CTC needs no markers; remove both for a decoder"),
        "eos_token": "",
    }
    transcripts = text | request.tokenizer_keys() | markers
    hparams = _hparams([speech, transcripts], ["text_ids", "length"])
    keys = (_SPEECH, ("text_ids", "length"))
    return Draft("speech", "speech and its transcripts", hparams, keys)


def _classes(speech: Json, label: Json) -> Draft:
    hparams = _hparams([speech, label], ["label"])
    return Draft("speech", "recordings and their labels", hparams, (_SPEECH, "label"))


def _unlabelled(speech: Json, advice: str) -> Draft:
    note = f"No transcripts or labels were found. For those, pass {advice}."
    return Draft("speech", "recordings", _hparams([speech], []), (), [note])


def _hparams(datasets: list[Json], outputs: list[str]) -> Json:
    hparams: Json = {"type": "MultiAlignedData", "datasets": datasets}
    if datasets[0]["data_type"] == "audio":
        features = ["log_mel", "normalize_features"]
        hparams["batch_transformations"] = Hint(features, "features in place of waveforms")
    batching = Noted({"type": "tokens", "max_seconds": 100}, "in a batch, with its padding")
    return hparams | {"batching": batching, "outputs": [*_SPEECH, *outputs]}
