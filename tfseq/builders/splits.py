"""From the hparams of all splits to those of one: its overrides, and its name in the paths."""

import glob
import math
import numbers
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tfseq.builders.hparams_files import path_places
from tfseq.engine.splits import TRAIN
from tfseq.errors import DataError, HParamsError, MissingFileError, printable, quoted
from tfseq.hparams.container import HParams, HParamsLike, join
from tfseq.hparams.section import Section
from tfseq.io.files import is_url
from tfseq.warning_log import warn

PLACEHOLDER = "{split}"

# The top-level keys that describe the splits. They are the same for all of them.
SPLIT_KEYS = ("splits", "split", "split_by", "stratify_by", "split_overrides")

_DATASET_KEYS = ("dataset", "source_dataset", "target_dataset")
# The keys of a dataset that say which examples it has.
_DATA_KEYS = (
    *("files", "values", "arrays", "column", "key_column", "keyed", "segments_file"),
    "corpus",  # at the top level, it stands for all of these
)
# These give tokens and classes their ids, which must be the same in every split.
_ID_KEYS = ("vocab_file", "classes_file", "tokenizer")
# Evaluation mode gives these keys these values, whatever the hparams say.
_SET_BY_EVALUATION = {"shuffle": False, "num_epochs": 1, "allow_smaller_final_batch": True}

# Such a name means the same in a path, a glob and a URL.
_NAME = re.compile(r"\w[\w.-]*")
_MOST_SPLITS = 1000


@dataclass(frozen=True)
class Split:
    """One of the splits that some hparams describe.

    Attributes:
        name: Its name.
        fractions: The share of each split of the corpus. Empty if this one has files of its own.
        given: The hparams of all splits, with `split` set to this one.
        hparams: Its own hparams.
        own_files: The paths of its data that have its name in them.
        has_own_data: True if `given` sets its data apart from train's, by paths or overrides.
    """

    name: str
    fractions: Mapping[str, float]
    given: dict[str, Any]
    hparams: dict[str, Any]
    own_files: list[str]
    has_own_data: bool

    def hparams_of_train(self) -> dict[str, Any]:
        """The hparams that make this split's train."""
        if not (self.fractions or self.has_own_data):
            raise HParamsError(
                f"Split {quoted(self.name)} needs classes or statistics from train, but these "
                "hparams no longer say where that is. Build it from those of all splits."
            )
        return self.given | {"split": TRAIN}

    def warn_of_overrides(self) -> None:
        """Warn of the overrides that do not do what they seem to."""
        overrides, path = _read_overrides(self.given)[self.name], f"split_overrides.{self.name}"
        for key, steady in _SET_BY_EVALUATION.items():
            is_own = overrides.get(key, steady) not in (steady, self.given.get(key))
            if is_own and not self.hparams.get("training", True):
                warn(
                    f"'{path}.{key}' has no effect in evaluation mode, which "
                    f"'{path}.training' true switches off."
                )
        left_out = _builders_left_out(self.given, overrides, path)
        if left_out and min(left_out) < len(self.hparams["builders"]):
            warn(
                f"'{path}' leaves out 'builders[{min(left_out)}]', so those after it get another "
                "'builder_id' than in the other splits. List it last to avoid that."
            )

    def check_files(self) -> None:
        """Refuse a local file that is missing."""
        for path in self.own_files:
            if not _may_exist(path):
                raise MissingFileError(
                    f"Split {quoted(self.name)}: {printable(path)}: no such file. If its files "
                    "are named otherwise, give them in 'split_overrides'."
                )


def check_split(given: HParamsLike) -> None:
    """Raise what can be told of a split before any file is read."""
    if split := read_split(given):
        split.check_files()


def with_changes(given: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the hparams with top-level `changes`, which also win over those of a split."""
    changed = {**given, **changes}
    if isinstance(by_split := given.get("split_overrides"), dict):
        changed["split_overrides"] = {
            name: {**overrides, **changes} if isinstance(overrides, dict) else overrides
            for name, overrides in by_split.items()
        }
    return changed


def split_names(hparams: Mapping[str, Any]) -> list[str]:
    """The names in the hparam `splits`, in their order."""
    return list(_read_splits(Section({"splits": hparams.get("splits")})))


def read_split(given: HParamsLike | None) -> Split | None:
    """Return the split that `split` names, by default train. None if there are no `splits`."""
    if not isinstance(given, Mapping | HParams):
        return None
    if given.get("splits") is None:
        for key in SPLIT_KEYS:
            if given.get(key) is not None:
                raise HParamsError(f"Hparam '{key}' needs 'splits'")
        _refuse_placeholders(dict(given))
        return None
    values = HParams(given, None).todict()
    if values.get("split") is None:
        values["split"] = TRAIN
    section = Section(dict.fromkeys(SPLIT_KEYS) | values)
    shares = _read_splits(section)
    name = section.choice("split", shares)
    fractions = {each: share for each, share in shares.items() if share is not None}
    by_split = _read_overrides(values)
    # Hparams that carry the split's name are a builder's own, whose paths are filled in.
    is_resolved = values.get("name") == name and given.get("split") == name and "training" in given

    hparams = HParams(values | {"name": name, "split_overrides": None}, None).todict()
    if "builders" in hparams and not is_resolved:
        for key in ("split_by", "stratify_by"):
            if section[key] is not None:
                raise section.error(key, "belongs on each of the 'builders', not on the mixture")
        _refuse_built_members(hparams["builders"], name)
        _drop_weights(
            hparams, _builders_left_out(hparams, by_split[name], f"split_overrides.{name}")
        )
        _pass_down(hparams, by_split, name)
    overrides = by_split[name]
    if name != TRAIN:
        hparams["training"] = False
    hparams = _overridden(hparams, overrides, f"split_overrides.{name}")
    if name != TRAIN and hparams["training"]:  # so that building from these again keeps the mode
        hparams["split_overrides"] = {name: {"training": True}}
    if "builders" in hparams:
        return Split(name, {}, values, hparams, own_files=[], has_own_data=True)

    for key in ("split_by", "stratify_by"):
        if section[key] is not None and not fractions:
            raise section.error(key, "needs 'splits' to be fractions")
    own_files = _fill_paths(hparams, name, is_fraction=name in fractions)
    other_data = _key_of_other_data(overrides, f"split_overrides.{name}")
    if name in fractions:
        if other_data:
            raise HParamsError(
                f"Hparam '{other_data}' changes the corpus that the fractions divide. For a split "
                "with data of its own, put null in place of its fraction."
            )
        return Split(name, fractions, values, hparams, own_files, has_own_data=False)
    has_own_data = bool(own_files or other_data)
    if not (has_own_data or is_resolved or name == TRAIN):
        raise HParamsError(
            f"Split {quoted(name)} would have the same data as train. Put {PLACEHOLDER} in the "
            "paths, give its files in 'split_overrides', or make 'splits' fractions."
        )
    return Split(name, {}, values, hparams, own_files, has_own_data)


@contextmanager
def naming_split(split: Split | None) -> Iterator[None]:
    """Put the split's name before errors, unless they name one already."""
    try:
        yield
    except (HParamsError, DataError) as error:
        if split is not None and "Split '" not in str(error):
            error.args = (f"Split {quoted(split.name)}: {error}",)
        raise


def _refuse_placeholders(hparams: dict[str, Any]) -> None:
    for holder, key, hparam in path_places(hparams):
        path = holder[key]
        if isinstance(path, str) and PLACEHOLDER in path and not _may_exist(path):
            raise HParamsError(f"Hparam '{hparam}' has {PLACEHOLDER}, which needs 'splits'")


def _may_exist(path: str) -> bool:
    """False for a local path or pattern that names no file."""
    path = os.path.expanduser(path)
    return is_url(path) or os.path.exists(path) or bool(glob.glob(path, recursive=True))


def _read_splits(hparams: Section) -> dict[str, float | None]:
    """Read each split's fraction. None stands for one that has files of its own."""
    splits = hparams["splits"]
    if not isinstance(splits, Mapping | list | tuple):
        raise hparams.must_be("splits", "a list of names, or a dict of fractions by name")
    if len(splits) > _MOST_SPLITS:
        raise hparams.error("splits", f"may have at most {_MOST_SPLITS:,} entries")
    for name in splits:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            problem = f"needs names of letters, digits, '_', '-' and '.', not {quoted(name)}"
            raise hparams.error("splits", problem)
    shares = dict(splits) if isinstance(splits, Mapping) else dict.fromkeys(splits)
    if len(shares) < len(splits) or TRAIN not in shares:
        raise hparams.must_be("splits", f"different names, of which one is '{TRAIN}'")
    fractions = {name: share for name, share in shares.items() if share is not None}
    for name, share in fractions.items():
        is_number = isinstance(share, numbers.Real) and not isinstance(share, bool)
        if not (is_number and 0 < share <= 1):
            raise hparams.child("splits").must_be(name, "a fraction above 0 and at most 1")
    if fractions and TRAIN not in fractions:
        raise hparams.child("splits").error(TRAIN, "needs a fraction, since others have one")
    if fractions and not math.isclose(total := sum(fractions.values()), 1, abs_tol=1e-6):
        raise hparams.error("splits", f"has fractions that add up to {total:.7g}, not to 1")
    return shares


def _read_overrides(hparams: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return a new dict of overrides for each split."""
    section = Section({"split_overrides": hparams.get("split_overrides")})
    by_split = section.child("split_overrides", dict.fromkeys(split_names(hparams)))
    for name, overrides in by_split.values.items():
        if not isinstance(overrides, dict | None):
            raise by_split.must_be(name, "a dict of hparams")
        for key in ("type", *SPLIT_KEYS):
            if key in (overrides or {}):
                raise by_split.child(name).error(key, "is the same for all splits")
        for key in _DATASET_KEYS:
            if overrides and overrides.get(key, {}) is None:
                raise by_split.child(name).error(
                    key,
                    "cannot be null. Only an entry of a MultiAlignedData's 'datasets' can be left "
                    "out. For texts without a target, there is also data.encoder().",
                )
    return {name: overrides or {} for name, overrides in by_split.values.items()}


def _key_of_other_data(overrides: Mapping[str, Any], path: str) -> str | None:
    """The first of a split's overrides that gives it other examples, if there is one."""
    if "corpus" in overrides:
        return join(path, "corpus")
    datasets = {key: overrides[key] for key in _DATASET_KEYS if key in overrides}
    entries = overrides.get("datasets", {})
    if not isinstance(entries, dict):
        return join(path, "datasets")
    datasets |= {join("datasets", name): entry for name, entry in entries.items()}
    for name, dataset in datasets.items():
        if not isinstance(dataset, dict):
            return join(path, name)
        for key in _DATA_KEYS:
            if key in dataset:
                return join(path, f"{name}.{key}")
    return None


def _overridden(value: Any, override: Any, path: str) -> Any:
    """Lay `override` over `value`. Dicts are merged, unless they are for different `type`s."""
    if not isinstance(override, dict):
        return override
    if isinstance(value, list | tuple) and path.endswith((".datasets", ".builders")):
        return _with_entries_overridden(list(value), override, path)
    if not isinstance(value, dict) or override.get("type", value.get("type")) != value.get("type"):
        return HParams(override, None).todict()
    return value | {
        key: _overridden(value.get(key), item, join(path, key))
        for key, item in HParams(override, None).todict().items()
    }


def _with_entries_overridden(entries: list[Any], overrides: dict[Any, Any], path: str) -> list[Any]:
    """Override the entries of a list. None removes one."""
    by_index = _by_index(entries, overrides, path)
    for index, override in by_index.items():
        entries[index] = _overridden(entries[index], override, join(path, index))
    return [entry for index, entry in enumerate(entries) if by_index.get(index, {}) is not None]


def _by_index(entries: Sequence[Any], overrides: dict[Any, Any], path: str) -> dict[int, Any]:
    """The overrides of a list's entries, which the user gives by index or by name."""
    index_of = {str(index): index for index in range(len(entries))}
    for index, entry in enumerate(entries):
        name = isinstance(entry, dict) and (entry.get("data_name") or entry.get("name"))
        if name and isinstance(name, str):
            index_of[name] = index
    for key, override in overrides.items():
        if str(key) not in index_of:
            known = printable(", ".join(index_of))
            raise HParamsError(f"Hparam '{join(path, key)}' names none of the entries {known}")
        if not isinstance(override, dict | None):
            raise Section(overrides, path).must_be(key, "a dict of hparams, or None to remove it")
    return {index_of[str(key)]: override for key, override in overrides.items()}


def _fill_paths(hparams: dict[str, Any], name: str, is_fraction: bool) -> list[str]:
    """Put the split's name into the paths, in place. Return the `files` that have changed."""
    own_files = []
    for holder, key, hparam in path_places(hparams):
        is_list = isinstance(holder[key], list | tuple)
        entries = list(holder[key]) if is_list else [holder[key]]
        for index, entry in enumerate(entries):
            if not (isinstance(entry, str | os.PathLike) and PLACEHOLDER in os.fspath(entry)):
                continue
            if is_fraction or key in _ID_KEYS:
                why = "fractions divide one corpus" if is_fraction else "all need the same ids"
                raise HParamsError(f"Hparam '{hparam}' cannot have {PLACEHOLDER}, since {why}")
            entries[index] = os.fspath(entry).replace(PLACEHOLDER, name)
            holder[key] = entries if is_list else entries[0]
            if key in _DATA_KEYS:
                own_files.append(entries[index])
    return own_files


def _pass_down(mixture: dict[str, Any], by_split: dict[str, Any], name: str) -> None:
    """Make each of a mixture's builders the split `name`, in place.

    A builder is given the overrides of all splits, so that it can find its own train. `by_split`
    is left with what concerns the mixture, which includes the builders that a split leaves out.
    """
    members = mixture["builders"] if isinstance(mixture["builders"], list | tuple) else []
    for member in members:
        if isinstance(member, dict):
            if member.get("splits") is None:
                member["splits"] = mixture["splits"]
            member["split"] = name
    for split, overrides in by_split.items():
        is_training = overrides.get("training", split == TRAIN and mixture.get("training", True))
        of_members = {}
        if isinstance(overrides.get("builders"), dict):
            path = f"split_overrides.{split}.builders"
            of_members = _by_index(members, overrides["builders"], path)
            overrides["builders"] = {i: None for i, own in of_members.items() if own is None}
        for index, member in enumerate(members):
            if isinstance(member, dict) and split in split_names(member):
                own = _read_overrides(member)
                mode = {"training": is_training and member.get("training", True)}
                path = f"split_overrides.{split}.builders.{index}"
                own[split] = _overridden(mode | own[split], of_members.get(index) or {}, path)
                member["split_overrides"] = own


def _builders_left_out(
    hparams: Mapping[str, Any], overrides: Mapping[str, Any], path: str
) -> list[int]:
    """The indices of a mixture's builders that a split's overrides remove."""
    members, of_members = hparams.get("builders"), overrides.get("builders")
    if not (isinstance(members, list | tuple) and isinstance(of_members, dict)):
        return []
    by_index = _by_index(members, of_members, join(path, "builders"))
    return [index for index, override in by_index.items() if override is None]


def _drop_weights(mixture: dict[str, Any], left_out: Sequence[int]) -> None:
    """Remove the weights of these builders, in place."""
    if isinstance(weights := mixture.get("weights"), list | tuple):
        mixture["weights"] = [each for index, each in enumerate(weights) if index not in left_out]


def _refuse_built_members(members: object, name: str) -> None:
    for index, member in enumerate(members if isinstance(members, list | tuple) else ()):
        if hasattr(member, "hparams") and member.hparams.get("split") != name:
            raise HParamsError(
                f"Hparam 'builders[{index}]' is already built, so 'splits' cannot divide it; give "
                "its hparams as a dict"
            )
