"""`batching.max_seconds`: a budget that becomes one of steps once the datasets' rates are known."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tfseq.corpus.join import Corpus
from tfseq.errors import HParamsError
from tfseq.hparams.limits import INT64
from tfseq.hparams.section import Section

# A budget such as 0.29 s, which a float can only come near, must not lose its last step.
_MARGIN_STEPS = 1e-6


@dataclass(frozen=True)
class SecondsBudget:
    """The most padded seconds in a batch, for each dataset whose steps have a duration.

    Attributes:
        seconds: The hparam `max_seconds`.
        has_named_limits: True if `max_tokens` is a dict by dataset. A plain number beside
            `max_seconds` is meant for the texts, and would be far too small for samples.
    """

    seconds: float
    has_named_limits: bool

    @classmethod
    def read(cls, batching: Section) -> "SecondsBudget | None":
        """Read the hparam from the `batching` dict. Return None if it is not set."""
        if batching["max_seconds"] is None:
            return None
        if isinstance(batching["max_seconds"], bool) or not (
            seconds := batching.optional_number("max_seconds")
        ):
            raise batching.must_be("max_seconds", "a number above 0")
        return cls(seconds, isinstance(batching["max_tokens"], Mapping))

    def limits(self, token_limits: Mapping[str, int], corpus: Corpus) -> dict[str, int]:
        """Return the budget in steps by dataset, given those that `max_tokens` sets."""
        rates = {
            name: column.steps_per_second
            for name, column in corpus.columns.items()
            if column.steps_per_second
        }
        if not rates:
            raise HParamsError(
                "Hparam 'batching.max_seconds' needs a dataset whose steps have a duration: audio, "
                "HTK features, or Kaldi features with 'step_ms'. Otherwise, set 'max_tokens'."
            )
        limits = dict(token_limits)
        for name, rate in rates.items():
            most = token_limits.get(name, INT64) if self.has_named_limits else INT64
            limits[name] = max(math.floor(min(self.seconds * rate + _MARGIN_STEPS, most)), 1)
        return limits
