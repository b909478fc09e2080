"""File formats: bytes to arrays and back. Nothing here knows hparams."""
