"""Made-up reviews and their labels, for the examples that classify."""

import csv
import random

GOOD, BAD = ["fine", "great", "lovely", "superb"], ["awful", "dull", "poor", "slow"]
FILLERS = ["the", "film", "plot", "was", "and", "cast", "quite", "ending"]


def made_up_reviews(count, rng):
    """Pairs of a review and 1 if it praises, else 0."""
    for _ in range(count):
        label = rng.randrange(2)
        words = [rng.choice(GOOD if label else BAD), *rng.sample(FILLERS, rng.randrange(8))]
        yield " ".join(rng.sample(words, len(words))), label


def write_review_tables(folder):
    """Write three splits as CSV files, and return their paths by name."""
    rng = random.Random(0)
    tables = {}
    for split, count in (("train", 2000), ("val", 200), ("test", 200)):
        tables[split] = folder / f"{split}.csv"
        with tables[split].open("w", newline="") as out:
            table = csv.writer(out)
            table.writerow(["review", "sentiment"])
            for review, label in made_up_reviews(count, rng):
                table.writerow([review.capitalize(), "positive" if label else "negative"])
    return tables
