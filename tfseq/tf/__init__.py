"""Everything that is built on TensorFlow or Keras.

Importing this package, `vocab`, `transformations` or `fitting` loads no TensorFlow; the rest do.
"""

from tfseq.sources.records import Codec


def record_codec() -> Codec:
    """Return what parses and encodes records for the layers below. This loads TensorFlow."""
    from tfseq.tf import records

    return records
