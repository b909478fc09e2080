"""The batchings, by the name that `batching.type` gives them.

To add one, write a module that defines a `BatchingType`, and give it a line in `BATCHINGS`.
"""

from collections.abc import Mapping

from tfseq.errors import quoted
from tfseq.hparams.section import Section
from tfseq.plan.batching import espnet, examples, frames, lanes, packed, slots, tokens
from tfseq.plan.interfaces import BatchingType

BATCHINGS = {
    "examples": examples.EXAMPLES,
    "tokens": tokens.TOKENS,
    "packed": packed.PACKED,
    "frames": frames.FRAMES,
    "slots": slots.SLOTS,
    "bptt": lanes.BPTT,
    "espnet_unsorted": espnet.sampler_type("unsorted"),
    "espnet_sorted": espnet.sampler_type("sorted"),
    "espnet_folded": espnet.sampler_type("folded"),
    "espnet_length": espnet.sampler_type("length"),
    "espnet_numel": espnet.sampler_type("numel"),
}


def batching_section(hparams: Section) -> Section:
    """Return the `batching` dict, laid over the defaults of its type."""
    if not isinstance(hparams["batching"], Mapping):
        raise hparams.must_be("batching", "a dict such as {'type': 'tokens', 'max_tokens': 4096}")
    batching = Section({"type": "examples", **hparams["batching"]}, "batching")
    name = batching.choice("type", BATCHINGS)
    for key in batching.values:
        owners = [other for other, entry in BATCHINGS.items() if key in entry.defaults]
        if owners and name not in owners:
            wanted = " or ".join(map(quoted, owners))
            raise batching.error(key, f"needs 'batching.type' to be {wanted}, not '{name}'")
    return hparams.child("batching", {"type": name, **BATCHINGS[name].defaults})


def batching_type(batching: Section) -> BatchingType:
    """Return the entry, or the variant of it, that a result of `batching_section` asks for."""
    entry = BATCHINGS[batching["type"]]
    for switch, variant in entry.variants.items():
        if batching[switch]:
            return variant
    return entry
