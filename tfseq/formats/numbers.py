"""Files of one number a line."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import quoted
from tfseq.formats.cells import Cells, Examples

PATTERNS = {
    "int32": r"^[+-]?[0-9]+$",
    "float32": r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$",
}
WANTED = {"int32": "a whole number such as 12", "float32": "a number such as 1.5"}


def parse_numbers(block: Examples, dtype: str) -> Array:
    """The block's numbers as `dtype`, a key of `PATTERNS`."""
    texts = pc.ascii_trim_whitespace(block.strings())
    if isinstance(block, Cells) and block.is_null is not None:
        texts = pc.if_else(block.is_null, "0", texts)

    def refuse(is_bad: Array, problem: str) -> None:
        if is_bad.any():
            index = int(is_bad.argmax())
            raise block.error(index, f"{quoted(texts[index].as_py())} {problem}")

    refuse(~np.asarray(pc.match_substring_regex(texts, PATTERNS[dtype])), f"is not {WANTED[dtype]}")
    # A float64 holds every int32 exactly, and still shows by how much others overflow.
    exact = np.asarray(pc.cast(pc.ascii_ltrim(texts, "+"), pa.float64()))
    with np.errstate(over="ignore", invalid="ignore"):
        values = exact.astype(dtype)
    if dtype == "int32":
        overflows = values != exact
    else:
        overflows = np.isinf(values) & ~np.asarray(pc.match_substring_regex(texts, "(?i)inf"))
    refuse(overflows, f"does not fit {dtype}")
    return values
