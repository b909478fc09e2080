"""Everything that is built on TensorFlow or Keras.

Importing this package, `vocab` or `transformations` does not load TensorFlow; the other modules do.
"""

from tfseq.sources.records import Codec


def record_codec() -> Codec:
    """Return what parses and encodes records for the layers below. This loads TensorFlow."""
    from tfseq.tf import records

    return records
