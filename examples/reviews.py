"""Made-up reviews and their labels, for the examples that classify."""

import random
from pathlib import Path

GOOD, BAD = ["fine", "great", "lovely", "superb"], ["awful", "dull", "poor", "slow"]
FILLERS = ["the", "film", "plot", "was", "and", "cast", "quite", "ending"]


def write_reviews(folder):
    """Write three splits, and return the hparams of each."""
    rng, folder, splits = random.Random(0), Path(folder), {}
    (folder / "vocab.txt").write_text("\n".join(GOOD + BAD + FILLERS))
    for split, count in (("train", 2000), ("val", 200), ("test", 200)):
        labels = [rng.randrange(2) for _ in range(count)]
        reviews = [
            [rng.choice((BAD, GOOD)[label]), *rng.sample(FILLERS, rng.randrange(8))]
            for label in labels
        ]
        lines = [" ".join(rng.sample(words, len(words))) for words in reviews]
        (folder / f"{split}.txt").write_text("\n".join(lines))
        (folder / f"{split}.labels").write_text("\n".join(map(str, labels)))
        splits[split] = {
            "type": "MultiAlignedData",
            "datasets": [
                {"files": folder / f"{split}.txt", "vocab_file": folder / "vocab.txt"},
                {"files": folder / f"{split}.labels", "data_type": "int", "data_name": "label"},
            ],
            "outputs": ["text_ids", "mask", "label"],
            "batch_size": 32,
            "shuffle": split == "train",
            "seed": 0,
        }
    return splits
