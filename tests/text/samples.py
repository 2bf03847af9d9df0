"""Tokenizers of each family, and texts that are hard on them."""

import functools
import random
from pathlib import Path

from huggingface_hub import snapshot_download

from multihead.text.tokenizer import Tokenizer
from multihead.text.vocabularies import FILES

BERT = "google/bert_uncased_L-2_H-128_A-2"
ROBERTA = "FacebookAI/roberta-base"
ALBERT = "albert/albert-base-v2"
FAMILIES = (BERT, ROBERTA, ALBERT)

WORDS = [
    *["book", "a", "Table", "in", "Oslo?", "what's", "7:30", "unbelievably", "naïve", "cafe\u0301", "Straße", "ﬁne"],
    *[
        "北京",
        "東京タワー",
        "서울",
        "مرحبا",
        "👩\u200d👩\u200d👧",
        "🇳🇴",
        "@name",
        "#tag",
        "``quoted''",
        "½",
        "İstanbul",
    ],
]


@functools.cache
def folder_of(name):
    return Path(snapshot_download(name, allow_patterns=[*FILES, "config.json"]))


@functools.cache
def tokenizer_of(name=BERT):
    return Tokenizer.from_folder(folder_of(name))


def texts(count, seed=0):
    rng = random.Random(seed)
    gaps = [" ", " ", " ", "  ", "\n", "\t", ", "]
    return ["".join(rng.choice(WORDS) + rng.choice(gaps) for _ in range(rng.randint(1, 12))) for _ in range(count)]
