"""The hparam `streams`, of formats whose files hold several."""

from collections.abc import Mapping
from typing import Any

from tfseq.hparams.container import join
from tfseq.hparams.section import Section


def declared_streams(dataset: Section, defaults: Mapping[str, Any]) -> dict[str, Section] | None:
    """Each stream's options laid over `defaults`, by name. None if the files are to say."""
    given = dataset["streams"]
    if given is None:
        return None
    is_collection = isinstance(given, Mapping | list | tuple)
    if not (is_collection and given and all(isinstance(name, str) and name for name in given)):
        raise dataset.must_be("streams", "a list of names, or a dict of options by name")
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(given)
    section = Section(by_name, join(dataset.path, "streams"))
    return {name: section.child(name, defaults) for name in by_name}
