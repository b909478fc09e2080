"""Made-up sentences and their translations, for the examples."""

import random


def made_up_pairs(count):
    """English, and a Spanish in which adjectives follow their nouns and agree with them."""
    rng = random.Random(0)
    nouns = {"cat": "gato", "dog": "perro", "duck": "pato", "bear": "oso", "monkey": "mono"}
    nouns |= {"cow": "vaca", "goat": "cabra", "frog": "rana", "sheep": "oveja", "bee": "abeja"}
    adjectives = {"red": "roj", "white": "blanc", "old": "viej", "small": "pequeñ", "slow": "lent"}
    verbs = {"sees": "ve", "follows": "sigue", "greets": "saluda", "calls": "llama", "hears": "oye"}

    def phrase():
        noun, adjective = rng.choice(list(nouns)), rng.choice([None, *adjectives])
        ending = nouns[noun][-1]
        translated = f"{'el' if ending == 'o' else 'la'} {nouns[noun]}"
        if adjective is None:
            return f"the {noun}", translated
        return f"the {adjective} {noun}", f"{translated} {adjectives[adjective]}{ending}"

    pairs = {}
    while len(pairs) < count:
        parts = [phrase(), rng.choice(list(verbs.items())), phrase()]
        if rng.random() < 0.5:
            parts += [("and", "y"), phrase()]
        source, target = map(" ".join, zip(*parts, strict=True))
        pairs[source] = target
    return list(pairs.items())
