"""Everything that is built on TensorFlow or Keras."""

from typing import cast

from tfseq.sources.records import Codec


def record_codec() -> Codec:
    """What parses and encodes records. Calling this loads TensorFlow."""
    from tfseq.tf import records

    return cast(Codec, records)
