"""The parts of an encoder as the content of a folder, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfseq.encoder.batch import BatchForm
from tfseq.encoder.folder import MANIFEST, FolderReader, FolderWriter, as_json
from tfseq.encoder.inputs import Description, Input
from tfseq.encoder.kinds import INPUTS
from tfseq.encoder.parts import Parts
from tfseq.encoder.transformations import MissingFunctionError, Step, function_name
from tfseq.errors import DataError, printable, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.limits import MOST_PLANNED
from tfseq.hparams.section import Function, Section
from tfseq.io.files import PathLike
from tfseq.sources import DATA_TYPES, read_sources
from tfseq.tf import record_codec
from tfseq.tf.vocab import Vocab
from tfseq.warning_log import collecting

# These hparams would import a function, or read a file although their names do not say so.
_BARRED_KEYS = ("other_transformations", "preprocess", "embedding_init", "lengths")
# All that a wrong type or a missing key in a manifest can lead to.
_MISFITS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def save_parts(parts: Parts, folder: PathLike) -> None:
    """Write the folder. An encoder that is already there stays whole unless this succeeds."""
    with FolderWriter.open(folder) as writer:
        content = {
            "datasets": [_saved_input(each, parts.inputs, writer) for each in parts.inputs],
            "batch": vars(parts.form),
            "transformations": [step.saved(writer) for step in parts.steps],
        }
        copies = _restored_inputs(as_json(content)["datasets"], FolderReader.of_writer(writer))
        for own, copy in zip(parts.inputs, copies, strict=True):
            if not own.has_files_of(copy):
                name = printable(own.vocab.filename if own.vocab else own.source)
                raise DataError(f"{name}: has changed since it was read, so it cannot be saved")
        writer.finish(content)


def load_parts(
    folder: PathLike,
    preprocess: Function | Mapping[str, Function] | None,
    own_transformations: Sequence[Function],
) -> Parts:
    """Read a folder, and give its parts the functions that could not be saved."""
    manifest, reader = FolderReader.open(folder)
    try:
        inputs = _restored_inputs(manifest["datasets"], reader)
        _attach_preprocess(inputs, manifest["datasets"], preprocess)
        steps = _restored_steps(manifest["transformations"], reader, own_transformations)
        return Parts(inputs, _restored_form(manifest["batch"]), steps)
    except MissingFunctionError:
        raise
    except _MISFITS as error:
        cause = printable(error if isinstance(error, ValueError) else repr(error))
        raise DataError(
            f"{printable(folder)}/{MANIFEST}: is damaged, or needs a newer tfseq: {cause}"
        ) from error


def _saved_input(each: Input, inputs: Sequence[Input], writer: FolderWriter) -> dict[str, Any]:
    preprocess = None
    if each.preprocess is not None:  # names do not tell functions apart, least of all lambdas
        first_use = [other.preprocess for other in inputs].index(each.preprocess)
        preprocess = {"name": function_name(each.preprocess), "first_use": first_use}
    paths = each.write_files(writer.new_folder())
    references = {key: writer.reference(path) for key, path in paths.items()}
    return {
        "kind": each.kind,
        "hparam": each.source.hparam,
        "hparams": each.description.hparams | references,
        "facts": each.description.facts,
        "preprocess": preprocess,
    }


def _restored_inputs(entries: Sequence[Mapping[str, Any]], reader: FolderReader) -> list[Input]:
    if not entries:
        raise ValueError("it lists no dataset")
    datasets = [_dataset(entry, reader) for entry in entries]
    with collecting(passes_on=False):  # the builder has given these warnings
        sources = read_sources(datasets, Vocab, record_codec)
    kinds = {kind.kind: kind for kind in INPUTS}
    inputs = []
    for entry, dataset, source in zip(entries, datasets, sources, strict=True):
        if (source.fixed_width or 0) > MOST_PLANNED:
            raise dataset.must_be("max_seq_length", f"at most {MOST_PLANNED:,} to pad to")
        kind = kinds[Section(entry).choice("kind", kinds)]
        if dataset["data_type"] not in kind.data_types:
            raise dataset.must_be("data_type", f"one that suits the kind '{kind.kind}'")
        inputs.append(kind(source, Description(entry["hparams"], entry["facts"])))
    return inputs


def _dataset(entry: Mapping[str, Any], reader: FolderReader) -> Section:
    """Return a dataset's hparams, which can name no code and no file outside the folder."""
    given = Section({"data_type": "text"} | entry["hparams"], printable(entry["hparam"]))
    for key in _BARRED_KEYS:
        if key in given.values:
            raise given.error(key, "is never saved")
    data_types = [name for kind in INPUTS for name in kind.data_types]
    defaults = DATA_TYPES[given.choice("data_type", data_types)].defaults()
    defaults |= {"data_type": given["data_type"]}
    return Section(merge(reader.with_paths(given.values), defaults, given.path), given.path)


def _restored_form(saved: Mapping[str, Any]) -> BatchForm:
    keys = None if saved["keys"] is None else tuple(map(str, saved["keys"]))
    needs, left_padded = (tuple(map(str, saved[key])) for key in ("needs", "left_padded"))
    return BatchForm(keys, needs, bool(saved["shares_rows"]), left_padded)


def _attach_preprocess(
    inputs: Sequence[Input],
    entries: Sequence[Mapping[str, Any]],
    given: Function | Mapping[str, Function] | None,
) -> None:
    """Give a function to each dataset that had one in training, and to no other."""
    pairs = zip(inputs, entries, strict=True)
    wanted = {each.name: entry["preprocess"] for each, entry in pairs if entry["preprocess"]}
    if given is None or isinstance(given, Mapping):
        functions = dict(given or {})
    elif len({saved["first_use"] for saved in wanted.values()}) == 1:
        functions = dict.fromkeys(wanted, given)
    else:
        functions = {}
    is_unwanted = given is not None and not isinstance(given, Mapping) and not wanted
    if (
        is_unwanted
        or functions.keys() != wanted.keys()
        or not all(map(callable, functions.values()))
    ):
        if not wanted:
            raise MissingFunctionError("The encoder was saved without 'preprocess'; give none")
        listed = ", ".join(
            f"{quoted(key)}: {printable(each['name'])}" for key, each in wanted.items()
        )
        raise MissingFunctionError(
            "The encoder needs the 'preprocess' of training, and a folder holds no code. Call "
            f"load_encoder(folder, preprocess={{{listed}}})."
        )
    for each in inputs:
        each.preprocess = functions.get(each.name)


def _restored_steps(
    entries: Sequence[Mapping[str, Any]], reader: FolderReader, given: Sequence[Function]
) -> list[Step]:
    wanted = [printable(entry["name"]) for entry in entries if not entry["is_ready"]]
    is_list = isinstance(given, list | tuple) and all(map(callable, given))
    if not is_list or len(given) != len(wanted):
        raise MissingFunctionError(
            f"The encoder was saved with {len(wanted)} 'batch_transformations' of your own, and a "
            "folder holds no code. Call "
            f"load_encoder(folder, batch_transformations=[{', '.join(wanted)}])."
        )
    own = iter(given)
    return [Step.restored(Section(entry), reader, own) for entry in entries]
