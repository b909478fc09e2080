"""Initial values for an embedding layer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import printable
from tfseq.formats.word_vectors import load_glove, load_word2vec
from tfseq.hparams.container import UNCHECKED, HParams, HParamsLike, merge
from tfseq.hparams.functions import Function, resolve_function
from tfseq.hparams.section import Section

READERS: dict[str, Function] = {"load_word2vec": load_word2vec, "load_glove": load_glove}
# A file may name these without `allow_code`. The rest of NumPy can read and write files.
HARMLESS_INITIALISERS = frozenset(
    prefix + name
    for module, names in (
        ("numpy.random.", ("uniform", "normal", "standard_normal", "random")),
        ("numpy.", ("zeros", "ones", "full")),
    )
    for name in names
    for prefix in ("", module)
)


class Embedding:
    """A matrix with a row for each token: initial values, then the vectors found in a file.

    >>> Embedding(vocab.token_to_id_map_py, {"file": "glove.txt", "read_fn": "load_glove"})
    """

    def __init__(
        self, vocab: Mapping[str, int], hparams: HParamsLike | Section | None = None
    ) -> None:
        if not isinstance(hparams, Section):
            hparams = Section(merge(hparams, self.default_hparams()))
        self.hparams = HParams(hparams.values, None)
        self.vector_size = hparams.integer("dim", 1)
        self.word_vecs = _initial_values(hparams, (len(vocab), self.vector_size))
        if hparams["file"]:
            read = resolve_function(hparams["read_fn"], hparams.name("read_fn"), READERS)
            self.word_vecs = read(hparams["file"], vocab, self.word_vecs)

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Every key with its default."""
        return {
            "file": "",
            "dim": 50,
            "read_fn": "load_word2vec",
            "init_fn": {"type": "numpy.random.uniform", "kwargs": {"low": -0.1, "high": 0.1}},
            UNCHECKED: ["read_fn", "init_fn"],
        }


def _initial_values(hparams: Section, shape: tuple[int, int]) -> Array:
    init = hparams.child("init_fn", {"type": None, "kwargs": {}})
    name, kwargs = init["type"], init["kwargs"]
    if "size" in kwargs or "shape" in kwargs:
        raise init.error("kwargs", "must not hold 'size' or 'shape', which the vocabulary decides")
    if isinstance(name, str) and "." not in name:
        name = f"numpy.random.{name}" if hasattr(np.random, name) else f"numpy.{name}"
    function = resolve_function(name, init.name("type"))
    failures = []
    for keyword in ("size", "shape"):
        try:
            return np.asarray(function(**{keyword: shape}, **kwargs))
        except TypeError as error:
            failures.append(f"with {keyword}=, {printable(error)}")
    raise hparams.error("init_fn", "cannot be called: " + "; ".join(failures))
