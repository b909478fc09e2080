"""A seeded parallel corpus with news-like lengths and Zipfian words."""

from pathlib import Path

import numpy as np

DISTINCT_WORDS = 200_000
VOCAB_SIZE = 32_000
SIDES = ("src", "tgt")
_LETTERS = np.array(list("abcdefghiklmnoprstuvwyäéöü"))


def pair_lengths(pairs, seed=0):
    """Tokens on each side: log-normal around 27, with targets 5% longer on average."""
    rng = np.random.default_rng(seed)
    source = rng.lognormal(3.15, 0.55, pairs).clip(1, 250).astype(np.int32)
    return source, (source * rng.normal(1.05, 0.15, pairs)).clip(1, 250).astype(np.int32)


def write_corpus(folder: Path, pairs: int):
    """Write train.src, train.tgt, vocab.src and vocab.tgt, unless they are there."""
    if all((folder / f"vocab.{side}").exists() for side in SIDES):
        return
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    frequencies = (np.arange(DISTINCT_WORDS) + 2.7) ** -1.1
    frequencies /= frequencies.sum()
    for side, lengths in zip(SIDES, pair_lengths(pairs), strict=True):
        words = _words(rng)
        with (folder / f"train.{side}").open("w", encoding="utf-8") as out:
            for first in range(0, pairs, 100_000):
                ends = lengths[first : first + 100_000].cumsum()
                tokens = rng.choice(words, ends[-1], p=frequencies)
                out.writelines(" ".join(line) + "\n" for line in np.split(tokens, ends[:-1]))
        (folder / f"vocab.{side}").write_text("\n".join(words[:VOCAB_SIZE]) + "\n", "utf-8")


def _words(rng):
    """Distinct words, the commonest the shortest."""
    ranks = np.arange(1, 2 * DISTINCT_WORDS)
    sizes = np.log10(ranks).astype(int) + rng.integers(2, 6, len(ranks))
    spellings = rng.choice(_LETTERS, (len(ranks), sizes.max())).tolist()
    distinct = dict.fromkeys("".join(s[:n]) for s, n in zip(spellings, sizes, strict=True))
    return np.array(list(distinct)[:DISTINCT_WORDS], dtype=object)
