"""The peer's side of training.py: transformers and PyTorch, with sdpa, dynamic padding, clipping and fused AdamW.

Its batches are tokenized and padded before the clock starts.
"""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import peer_data
import torch
from harness import data_folder, take_turns
from torch.nn.utils.rnn import pad_sequence
from training_rows import ROWS, WARM_STEPS, Row, side_parser
from transformers import AutoModel, AutoTokenizer
from transformers.trainer_pt_utils import LengthGroupedSampler
from transformers.utils import logging

INPUTS = ("input_ids", "token_type_ids", "attention_mask")


def epoch(lengths: np.ndarray, batch_size: int, grouped: bool, seed: int = 0) -> np.ndarray:
    """The rows of each whole batch, in the order of one of the Trainer's two samplers."""
    draw = torch.Generator().manual_seed(seed)
    if grouped:
        order = np.array(list(LengthGroupedSampler(batch_size, lengths=lengths.tolist(), generator=draw)))
    else:
        order = torch.randperm(len(lengths), generator=draw).numpy()
    return order[: len(order) - len(order) % batch_size].reshape(-1, batch_size)


def typical(batches: np.ndarray, lengths: np.ndarray, steps: int, rounds: int) -> list[np.ndarray]:
    """For each round, batches that stand for the whole epoch.

    The sampler's first batches would not: it goes from the longest texts to the shortest. So the epoch is cut into
    equal parts by padded length, each part gives its most average batch, and every round gets short and long ones.
    """
    padded, real, chosen = lengths[batches].max(axis=1), lengths[batches].mean(axis=1), []
    for part in np.array_split(np.argsort(padded, kind="stable"), steps * rounds):
        chosen.append(part[np.argmin(abs(padded[part] - padded[part].mean()) + abs(real[part] - real[part].mean()))])
    dealt = np.reshape(chosen, (steps, rounds))
    dealt[1::2] = dealt[1::2, ::-1]
    return [batches[turn] for turn in dealt.T]


def collate(samples: Sequence[peer_data.Sample]) -> dict[str, torch.Tensor]:
    columns = {name: [torch.from_numpy(sample[name]) for sample in samples] for name in samples[0]}
    columns["attention_mask"] = [torch.ones_like(ids) for ids in columns["input_ids"]]
    fill = dict.fromkeys(INPUTS, 0) | {"tags": peer_data.NO_TAG}
    return {
        name: pad_sequence(rows, True, fill[name]) if name in fill else torch.stack(rows)
        for name, rows in columns.items()
    }


def turns(row: Row, backbone: str, steps: int, rounds: int, grouped: bool) -> Iterator[dict[str, float]]:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    task = getattr(peer_data, row.data)(data_folder() / row.data, AutoTokenizer.from_pretrained(backbone))
    lengths = np.array([len(sample["input_ids"]) for sample in task.samples])
    whole = epoch(lengths, row.batch_size, grouped)
    plan = [
        [collate([task.samples[i] for i in rows]) for rows in turn] for turn in typical(whole, lengths, steps, rounds)
    ]
    task.samples.clear()
    facts = {"mean_length": lengths.mean(), "epoch_padding": lengths[whole].max(axis=1).mean() / lengths[whole].mean()}
    encoder = AutoModel.from_pretrained(backbone, add_pooling_layer=False, attn_implementation="sdpa").float().train()
    heads = [torch.nn.Linear(encoder.config.hidden_size, size) for size in task.outputs]
    weights = [weight for part in (encoder, *heads) for weight in part.parameters()]
    optimizer = torch.optim.AdamW(weights, lr=1e-4, weight_decay=0.01, fused=True)
    for batches in (plan[-1][-WARM_STEPS:], *plan):
        start = time.perf_counter()
        for batch in batches:
            task.loss(heads, encoder(**{name: batch[name] for name in INPUTS}).last_hidden_state, batch).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        seconds, masks = time.perf_counter() - start, [batch["attention_mask"] for batch in batches]
        counts = {"tokens": sum(int(mask.sum()) for mask in masks), "padded": sum(mask.numel() for mask in masks)}
        yield {"seconds": seconds, **counts, **facts}


if __name__ == "__main__":
    parser = side_parser(__doc__)
    parser.add_argument("batches", choices=["random", "grouped"])
    options = parser.parse_args()
    take_turns(turns(ROWS[options.row], options.backbone, options.steps, options.rounds, options.batches == "grouped"))
