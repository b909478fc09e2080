"""The hparams `pad_side` and `truncate_side`."""

from tfseq.hparams.section import Section
from tfseq.sources.dataset_keys import Fields

_SIDES = ("right", "left")


def side_fields(dataset: Section, processing: Section) -> Fields:
    """Read the two fields of a `Source`. The truncation is that of `processing`."""
    pads_left = dataset.choice("pad_side", _SIDES) == "left"
    if pads_left and dataset["variable_utterance"]:
        problem = f"cannot be 'left' with {dataset.name('variable_utterance')}"
        raise dataset.error("pad_side", problem)
    truncates_left = processing.choice("truncate_side", _SIDES) == "left"
    if truncates_left and dataset["prefix"]:
        problem = f"cannot be 'left' with {dataset.name('prefix')}, which it would cut off"
        raise processing.error("truncate_side", problem)
    return {"pads_left": pads_left, "truncates_left": truncates_left}
