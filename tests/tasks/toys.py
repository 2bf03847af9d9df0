"""Toy data for the micro backbone, for tasks on spans, relations, choices, lemmas and vectors."""

import random

from tests.micro import CITIES, FILLERS, REQUESTS


def trips(count, seed=0):
    """Each has two cities, a route between them, and a leg that holds the second."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        (first, second), word = draw.sample(CITIES, 2), draw.choice(["to", "in"])
        text = f"{' '.join(draw.choices(FILLERS, k=draw.randint(1, 3)))} {first} {word} {second} {draw.choice(FILLERS)}"
        a, b = ([text.index(city), text.index(city) + len(city)] for city in (first, second))
        cities = [[*a, "city"], [*b, "city"]]
        relation = {"subject": a, "object": b, "label": {"to": "leads", "in": "lies"}[word]}
        rows.append(
            {"text": text, "spans": cities, "nested": [*cities, [a[1] + 1, b[1], "leg"]], "relations": [relation]}
        )
    return rows


def quizzes(count, seed=0):
    """The right choice is the one that is a city."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        choices = draw.sample(FILLERS, draw.randint(1, 3))
        choices.insert(right := draw.randint(0, len(choices)), draw.choice(CITIES))
        rows.append({"text": draw.choice(list(REQUESTS.values())), "choices": choices, "label": right})
    return rows


def inflected(count, seed=0):
    """`thanks` loses its s after a city, and only there."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        before = draw.choice([*CITIES, *FILLERS[:4]])
        after = draw.choices(FILLERS[:4], k=2)
        lemmas = [before, "thank" if before in CITIES else "thanks", *after]
        rows.append({"words": [draw.choice([before, before.title()]), "thanks", *after], "lemmas": lemmas})
    return rows


def partners(count, seed=0):
    """Each city belongs with one other word."""
    draw = random.Random(seed)
    pairs = draw.choices(list(zip(CITIES, FILLERS, strict=False)), k=count)
    return [{"text": f"{draw.choice(list(REQUESTS.values()))} {city}", "text_b": word} for city, word in pairs]


# By name, the options and the rows of five kinds of task, with the tagger that the relations build on.
TASKS = {
    "cities": ({"type": "sequence_label"}, trips),
    "nested": ({"type": "spans", "label": "nested"}, trips),
    "routes": ({"type": "relation", "entities": "cities"}, trips),
    "quiz": ({"type": "multiple_choice"}, quizzes),
    "lemmas": ({"type": "lemma"}, inflected),
    "search": ({"type": "embedding"}, partners),
}
