"""The peer: transformers and PyTorch, one encoder with an intent and a slot head, dynamic padding, fused AdamW.

Its texts are tokenized before the clock starts. It prints what `multihead benchmark --json` does.
"""

import argparse
import json
import random
import resource
import time
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy, dropout
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

BATCH_SIZE, WARM_STEPS, NO_TAG = 32, 3, -100
Row = tuple[torch.Tensor, torch.Tensor, int]


def read(folder: Path, backbone: str) -> tuple[list[Row], int, int]:
    """Each sentence's token ids, tag ids and intent, and the numbers of intents and of tags."""
    words, tags, intents = (
        [line.split() for line in (folder / name).read_text("utf-8").splitlines()]
        for name in ("seq.in", "seq.out", "label")
    )
    tag_ids = {tag: index for index, tag in enumerate(sorted({tag for row in tags for tag in row}))}
    intent_ids = {intent: index for index, intent in enumerate(sorted({row[0] for row in intents}))}
    tokenizer, rows = AutoTokenizer.from_pretrained(backbone), []
    for sentence, own_tags, (intent,) in zip(words, tags, intents, strict=True):
        encoded = tokenizer(sentence, is_split_into_words=True, truncation=True, max_length=128)
        owners = encoded.word_ids()
        firsts = zip(owners, [None, *owners], strict=False)
        targets = [NO_TAG if word in (None, before) else tag_ids[own_tags[word]] for word, before in firsts]
        rows.append((torch.tensor(encoded["input_ids"]), torch.tensor(targets), intent_ids[intent]))
    return rows, len(intent_ids), len(tag_ids)


def batches(rows: list[Row], grouped: bool) -> list[list[Row]]:
    """Grouping sorts by length within runs of 50 batches, as transformers' `group_by_length` does."""
    draw, run = random.Random(0), 50 * BATCH_SIZE
    rows = draw.sample(rows, len(rows))
    if grouped:
        runs = (rows[start : start + run] for start in range(0, len(rows), run))
        rows = [row for some in runs for row in sorted(some, key=lambda row: len(row[0]))]
    made = [rows[start : start + BATCH_SIZE] for start in range(0, len(rows) - BATCH_SIZE + 1, BATCH_SIZE)]
    return draw.sample(made, len(made))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of seq.in, seq.out and label")
    parser.add_argument("--backbone", required=True)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--grouped", action="store_true", help="put texts of like length in a batch")
    options = parser.parse_args()

    rows, intents, tags = read(options.folder, options.backbone)
    encoder = AutoModel.from_pretrained(options.backbone, add_pooling_layer=False).train()
    heads = [torch.nn.Linear(encoder.config.hidden_size, size) for size in (intents, tags)]
    weights = [weight for part in (encoder, *heads) for weight in part.parameters()]
    optimizer = torch.optim.AdamW(weights, lr=1e-4, weight_decay=0.01, fused=True)
    for step, batch in enumerate(batches(rows, options.grouped)[: WARM_STEPS + options.steps]):
        if step == WARM_STEPS:
            start = time.perf_counter()
        ids, targets, labels = zip(*batch, strict=True)
        mask = pad_sequence([torch.ones_like(one) for one in ids], batch_first=True)
        states = encoder(pad_sequence(ids, batch_first=True), mask).last_hidden_state
        loss = cross_entropy(heads[0](dropout(states[:, 0], 0.1)), torch.tensor(labels))
        wanted = pad_sequence(targets, batch_first=True, padding_value=NO_TAG)
        loss = loss + cross_entropy(heads[1](dropout(states, 0.1)).flatten(0, 1), wanted.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    rate = (step + 1 - WARM_STEPS) * BATCH_SIZE / (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"examples_per_second": rate, "peak_memory_mb": peak}))


if __name__ == "__main__":
    main()
