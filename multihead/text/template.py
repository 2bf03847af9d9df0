"""The special tokens that a checkpoint puts around one text or two."""

from dataclasses import dataclass

import numpy as np
import tokenizers

from multihead.core.batch import Framed, Tokens, offsets_of, ranges


@dataclass(frozen=True)
class Template:
    """`ids[i]` comes before text `i`, and the last of `ids` after them all; `segments` goes with `ids`."""

    ids: tuple[np.ndarray, ...]
    segments: tuple[np.ndarray, ...]
    text_segments: tuple[int, ...]

    @classmethod
    def of(cls, core: tokenizers.Tokenizer, *, pair: bool) -> "Template":
        """Watches the tokenizer frame a sample, which works for every kind of post-processor."""
        sample = core.encode("a", "a" if pair else None)
        ids, segments = np.array(sample.ids, np.int64), np.array(sample.type_ids, np.int64)
        texts = [[at for at, owner in enumerate(sample.sequence_ids) if owner == text] for text in range(1 + pair)]
        starts, ends = [0, *(places[-1] + 1 for places in texts)], [*(places[0] for places in texts), len(ids)]
        gaps = list(map(slice, starts, ends))
        own = tuple(sample.type_ids[places[0]] for places in texts)
        return cls(tuple(ids[gap] for gap in gaps), tuple(segments[gap] for gap in gaps), own)

    @property
    def overhead(self) -> int:
        return sum(map(len, self.ids))

    @property
    def has_segments(self) -> bool:
        return any(self.text_segments)

    def fill(self, *texts: np.ndarray) -> Framed:
        ids, segments = [self.ids[0]], [self.segments[0]]
        for index, text in enumerate(texts):
            ids += [np.asarray(text, np.int64), self.ids[index + 1]]
            segments += [np.full(len(text), self.text_segments[index], np.int64), self.segments[index + 1]]
        second_start = sum(map(len, ids[:3])) if len(texts) > 1 else None
        return Framed(np.concatenate(ids), np.concatenate(segments), len(ids[0]), second_start)

    def fill_all(self, ids: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[Tokens, np.ndarray]:
        """A sequence for each stretch of `ids` as its one text, and the place of each text among the tokens."""
        offsets = offsets_of(sizes + self.overhead)
        places = offsets[:-1] + len(self.ids[0])
        tokens, segments = np.empty(offsets[-1], np.int64), np.full(offsets[-1], self.text_segments[0], np.int64)
        tokens[ranges(places, sizes)] = ids[ranges(starts, sizes)]
        for at, own_ids, own_segments in zip((offsets[:-1], places + sizes), self.ids, self.segments, strict=True):
            special = at[:, None] + np.arange(len(own_ids))
            tokens[special], segments[special] = own_ids, own_segments
        return Tokens(tokens, segments, offsets), places
