"""The best dependency tree of a sentence, by the algorithm of Chu, Liu and Edmonds."""

import numpy as np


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
