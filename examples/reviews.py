"""Made-up reviews and their labels, for the examples that classify."""

import csv
import random
from pathlib import Path

GOOD, BAD = ["fine", "great", "lovely", "superb"], ["awful", "dull", "poor", "slow"]
FILLERS = ["the", "film", "plot", "was", "and", "cast", "quite", "ending"]


def made_up_reviews(count, rng):
    """Pairs of a review and 1 if it praises, else 0."""
    for _ in range(count):
        label = rng.randrange(2)
        words = [rng.choice(GOOD if label else BAD), *rng.sample(FILLERS, rng.randrange(8))]
        yield " ".join(rng.sample(words, len(words))), label


def write_reviews(folder):
    """Write three splits as files of lines, and return the hparams of each."""
    rng = random.Random(0)
    folder = Path(folder)
    splits = {}
    (folder / "vocab.txt").write_text("\n".join(GOOD + BAD + FILLERS))
    for split, count in (("train", 2000), ("val", 200), ("test", 200)):
        lines, labels = zip(*made_up_reviews(count, rng), strict=True)
        (folder / f"{split}.txt").write_text("\n".join(lines))
        (folder / f"{split}.labels").write_text("\n".join(map(str, labels)))
        splits[split] = {
            "type": "MultiAlignedData",
            "datasets": [
                {"files": folder / f"{split}.txt", "vocab_file": folder / "vocab.txt"},
                {"files": folder / f"{split}.labels", "data_type": "int", "data_name": "label"},
            ],
            "outputs": ["text_ids", "mask", "label"],
            "shuffle": split == "train",
            "seed": 0,
        }
    return splits


def write_review_tables(folder):
    """Write two splits as CSV files, and return their paths."""
    rng = random.Random(0)
    counts = {folder / "train.csv": 2000, folder / "val.csv": 200}
    for path, count in counts.items():
        with path.open("w", newline="") as out:
            table = csv.writer(out)
            table.writerow(["review", "sentiment"])
            for review, label in made_up_reviews(count, rng):
                table.writerow([review.capitalize(), "positive" if label else "negative"])
    return list(counts)
