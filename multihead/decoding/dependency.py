"""Each word's vectors become a labelled tree: the best one, by the algorithm of Chu, Liu and Edmonds."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch, flat
from multihead.core.records import Example, Schema
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import Tally, best_columns, log_softmax, mean
from multihead.text.alignment import Alignment

Arc = tuple[int, str]


def distance_buckets(count: int, buckets: int) -> np.ndarray:
    """[count, count] indexes into a table of scores by a head's signed distance. The middle one is the root's."""
    reach, places = buckets // 2, np.arange(count)
    return np.clip(places - places[:, None], -reach, reach) + reach


class DependencyDecoder(Decoder):
    """Reads the vectors and tables of the `Dependency` head, and scores the pairs of words itself.

    Heads count words from 1, and 0 is the root. Every word is scored, punctuation too, on its whole relation.
    """

    view = View("tree", "heads", tags="relations")

    def __init__(self, schema: Schema, options: Mapping[str, Any]) -> None:
        super().__init__(schema, options)
        kinds = [schema.facts.get(key) or schema.labels for key in ("word_relations", "root_relations")]
        self._allowed = np.array([np.isin(schema.labels, kind) for kind in kinds])

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        """`top_k` gives each word's likeliest heads, whether or not they make a tree."""
        aligned: Alignment = batch.details
        ranges = list(pairwise(aligned.bounds.tolist()))
        dependents, candidates = scores["arc_dependents"][aligned.firsts], scores["arc_heads"][aligned.firsts]
        found: list[Prediction] = []
        for sentence, (a, b) in zip(aligned.sentences, ranges, strict=True):
            arcs = dependents[a:b] @ candidates[a:b].T
            arcs += scores["distances"][distance_buckets(b - a, len(scores["distances"]))]
            words = {"words": list(sentence.words), "offsets": list(map(list, sentence.places))}
            found.append(words | {"heads": best_tree(arcs).tolist(), "relations": []})
            if top_k:
                found[-1]["top_k"] = _likeliest(arcs, top_k) if b > a else []
        relations = self._relations(scores, aligned, flat([prediction["heads"] for prediction in found]))
        for prediction, (a, b) in zip(found, ranges, strict=True):
            prediction["relations"] = relations[a:b]
        return found

    def metrics(self, judged: Judged) -> dict[str, float]:
        pairs = list(_pairs(judged))
        return {"las": mean(right == given for right, given in pairs), "uas": mean(r[0] == g[0] for r, g in pairs)}

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        """Every word gets the commonest arc, as in "a determiner of the next word"."""
        arcs = (pair for example in training for pair in enumerate(example.target, 1))
        counts = Counter((head - word, relation) for word, (head, relation) in arcs if head)
        (step, relation), _ = counts.most_common(1)[0] if counts else ((1, ""), 0)
        sizes = [len(example.target) for example in examples]
        heads = ([word + step if 0 < word + step <= size else 0 for word in range(1, size + 1)] for size in sizes)
        return [{"heads": row, "relations": [relation] * len(row)} for row in heads]

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        """A relation is a hit only with the right head."""
        pairs = list(_pairs(judged))
        hits = Counter(right[1] for right, given in pairs if right == given)
        return Tally(Counter(r[1] for r, _ in pairs), Counter(g[1] for _, g in pairs), hits).per_label(
            self.schema.labels
        )

    def confusions(self, judged: Judged) -> list[tuple[str, str]]:
        return [(right[1], given[1]) for right, given in _pairs(judged)]

    def error(self, example: Example, prediction: Prediction) -> float:
        """The number of words with a wrong head or relation."""
        return float(sum(right != given for right, given in _pairs([(example, prediction)])))

    def _relations(self, scores: Scores, aligned: Alignment, heads: np.ndarray) -> list[str]:
        """Each word's best relation to its head, among those that training has for a root or for other words."""
        at_root = heads == 0
        rows = np.where(
            at_root, np.arange(len(heads)), np.repeat(aligned.bounds[:-1], np.diff(aligned.bounds)) + heads - 1
        )
        dependent, head = scores["relation_dependents"][aligned.firsts], scores["relation_heads"][aligned.firsts[rows]]
        features = np.concatenate([dependent * head, dependent, head], axis=1)
        logits = features @ scores["relation_weight"] + scores["relation_bias"]
        best = np.where(self._allowed[at_root.astype(np.int64)], logits, -np.inf).argmax(axis=1)
        return [self.schema.labels[index] for index in best.tolist()]


def _likeliest(arcs: np.ndarray, k: int) -> list[list[dict[str, float]]]:
    shares = np.exp(log_softmax(arcs))
    return [
        [{"head": 0 if head == word else head + 1, "score": float(shares[word, head])} for head in best]
        for word, best in enumerate(best_columns(shares, k).tolist())
    ]


def _pairs(judged: Judged) -> Iterator[tuple[Arc, Arc]]:
    for example, found in judged:
        if example.target:
            yield from zip(example.target, zip(found["heads"], found["relations"], strict=True), strict=True)


def best_tree(scores: np.ndarray) -> np.ndarray:
    """Each word's head in the best tree that has one root, counting words from 1 and the root as 0.

    `scores[i, j]` scores word `j` as the head of word `i`, and `scores[i, i]` word `i` as the root.
    """
    count = len(scores)
    if not count:
        return np.zeros(0, np.int64)
    arcs = np.full((count + 1, count + 1), -np.inf)
    arcs[1:, 1:] = np.nan_to_num(scores, posinf=1e9, neginf=-1e9)
    spread = np.ptp(arcs[1:, 1:])
    arcs[1:, 0] = arcs.diagonal()[1:]
    np.fill_diagonal(arcs, -np.inf)
    heads = arcs.argmax(axis=1)
    if not _reach_the_root(heads):
        heads = _arborescence(arcs)
    if np.count_nonzero(heads[1:] == 0) > 1:
        # No choice of other arcs makes up for this charge, so the best tree pays it only once.
        arcs[:, 0] -= count * spread + 1
        heads = _arborescence(arcs)
    return heads[1:]


def is_tree(heads: np.ndarray) -> bool:
    """Whether heads, numbered as `best_tree` does, have one root and no cycle."""
    return np.count_nonzero(heads == 0) == 1 and _reach_the_root(np.concatenate([[0], heads]))


def _reach_the_root(heads: np.ndarray) -> bool:
    for _ in range(len(heads).bit_length()):
        heads = heads[heads]
    return not heads.any()


def _arborescence(arcs: np.ndarray) -> np.ndarray:
    """Follows each node's best arc until the root is met, and turns any cycle on the way into a new node.

    `gains[node][head]` is the best score of an arc from the word `head` into the node, and `ends[node][head]`
    the word that it enters. A contraction costs one row per member, so the whole is quadratic.
    """
    size = len(arcs)
    gains: list[np.ndarray] = list(arcs)
    ends: list[np.ndarray] = list(np.broadcast_to(np.arange(size)[:, None], arcs.shape))
    outermost, settled = np.arange(size), {0}
    chosen: dict[int, int] = {}
    parent: dict[int, int] = {}
    for word in range(1, size):
        node, path = int(outermost[word]), []
        while node not in settled:
            path.append(node)
            chosen[node] = int(gains[node].argmax())
            node = int(outermost[chosen[node]])
            if node in path:
                cycle, path, node = path[path.index(node) :], path[: path.index(node)], len(gains)
                swaps = np.stack([gains[member] - gains[member][chosen[member]] for member in cycle])
                for member in cycle:
                    parent[member] = outermost[outermost == member] = node
                gains.append(np.where(outermost == node, -np.inf, swaps.max(axis=0)))
                ends.append(np.stack([ends[member] for member in cycle])[swaps.argmax(axis=0), np.arange(size)])
        settled.update(path)

    # The arc into a cycle displaces the arc that each node around its word had chosen.
    heads, displaced = np.zeros(size, np.int64), set()
    for node in range(len(gains) - 1, 0, -1):
        if node not in displaced:
            inner = int(ends[node][chosen[node]])
            heads[inner] = chosen[node]
            while inner != node:
                displaced.add(inner)
                inner = parent[inner]
    return heads
