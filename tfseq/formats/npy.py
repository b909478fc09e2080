"""NumPy's .npy files, mapped where they lie."""

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, MissingFileError, printable
from tfseq.formats.files import File, is_url


def map_npy(file: File) -> Array:
    """The file's array, read only as far as it is used. One that needs unpickling is refused."""
    if file.compression or is_url(file.path):
        raise DataError(f"{file}: an .npy file is read in place, so it must be local and plain")
    try:
        return np.asarray(np.lib.format.open_memmap(file.path, "r"))
    except FileNotFoundError:
        raise MissingFileError(f"{file}: no such file") from None
    except Exception as error:  # the header is parsed as Python, which fails in many ways
        raise DataError(
            f"{file}: cut short, or no .npy file of numbers ({printable(error)})"
        ) from error
