"""Text becomes a checkpoint's own pieces, with their places in the user's text."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from multihead.core.batch import Framed, Tokens, offsets_of, ranges
from multihead.core.errors import CheckpointError
from multihead.text.tokenizer_classes import UnsupportedTokenizerError
from multihead.text.vocabularies import ROLES, read_vocabulary

_SURROGATE = re.compile("[\ud800-\udfff]")
_Piece = tuple[int, int, int, int]  # id, start, end, word
EncodeAll = Callable[[Sequence[str]], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, slots=True)
class Pieces:
    """One text without special tokens. All three arrays are int64.

    Piece `i` has the id `ids[i]`, and stands for `text[offsets[i, 0] : offsets[i, 1]]`, which never starts with
    a blank. `words[i]` counts the words that the tokenizer split the text into before it looked for pieces.
    """

    ids: np.ndarray
    offsets: np.ndarray
    words: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)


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
        text_segments = tuple(sample.type_ids[places[0]] for places in texts)
        return cls(tuple(ids[gap] for gap in gaps), tuple(segments[gap] for gap in gaps), text_segments)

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
        for side, at in enumerate((offsets[:-1], places + sizes)):
            special = at[:, None] + np.arange(len(self.ids[side]))
            tokens[special], segments[special] = self.ids[side], self.segments[side]
        return Tokens(tokens, segments, offsets), places


class Tokenizer:
    """Never changes once it is built, so any number of threads can use one."""

    def __init__(self, definition: str, roles: Mapping[str, str]) -> None:
        """`definition` is the text of a tokenizer.json; `roles` names special tokens, as in `mask_token`."""
        self._definition = definition
        self._source: EncodeAll | None = None
        self._original: Tokenizer | None = None
        self._core = core = tokenizers.Tokenizer.from_str(definition)
        core.no_padding()
        core.no_truncation()
        self._single, self._pair = Template.of(core, pair=False), Template.of(core, pair=True)
        core.post_processor = None
        core.encode_special_tokens = True

        added = core.get_added_tokens_decoder()
        vocabulary = core.get_vocab()
        known = {role: (roles.get(role), *usual) for role, usual in ROLES.items()}
        found = {role: [n for n in names if n and n in vocabulary] for role, names in known.items()}
        self._roles = {role: names[0] for role, names in found.items() if names}
        ids = {role: vocabulary[name] for role, name in self._roles.items()}
        if "unk_token" not in ids:
            raise CheckpointError("it has no unknown token, such as [UNK]. Set `unk_token` in tokenizer_config.json")

        self.vocab_size: int = max(vocabulary.values()) + 1
        self.unk_id: int = ids["unk_token"]
        self.mask_id: int | None = ids.get("mask_token")
        self.mask_token: str | None = self._roles.get("mask_token")
        self.special_ids: frozenset[int] = frozenset(ids.values()) | {i for i, token in added.items() if token.special}
        mask = None if self.mask_id is None else added.get(self.mask_id)
        self._mask_strips = (bool(mask and mask.lstrip), bool(mask and mask.rstrip))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._definition, self._roles)

    @classmethod
    def from_folder(cls, folder: str | os.PathLike[str]) -> "Tokenizer":
        """Reads a tokenizer.json, or else a vocab.txt, a vocab.json with merges.txt, or a SentencePiece model."""
        try:
            return cls(*read_vocabulary(Path(folder)))
        except UnsupportedTokenizerError as error:
            raise CheckpointError(f"The tokenizer in {folder} cannot be used: {error}") from None
        except Exception as error:  # tokenizers raises nothing narrower for a damaged file
            raise CheckpointError(
                f"The tokenizer in {folder} cannot be read: {error}.\nFetch or save the checkpoint's files again."
            ) from error

    def save(self, folder: str | os.PathLike[str], *, max_len: int | None = None) -> None:
        """Writes tokenizer.json and tokenizer_config.json, which other libraries read too, and cut at `max_len`."""
        path = Path(folder)
        path.mkdir(parents=True, exist_ok=True)
        inputs = ["input_ids", *(["token_type_ids"] if self._pair.has_segments else []), "attention_mask"]
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs, **self._roles}
        cut = {"direction": "Right", "max_length": max_len, "strategy": "LongestFirst", "stride": 0}
        definition = json.loads(self._definition) | {"padding": None, "truncation": cut if max_len else None}
        (path / "tokenizer.json").write_text(json.dumps(definition, ensure_ascii=False), encoding="utf-8")
        (path / "tokenizer_config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")

    def pieces(self, texts: Iterable[str], *, keep_mask: bool = False) -> list[Pieces]:
        """Each text's pieces. A special token that is typed in a text is plain text, bar the mask with `keep_mask`."""
        source = self._source or functools.partial(encode_all, self)
        rows, sizes = _flat(list(map(self._encode_with_masks, texts))) if keep_mask else source(list(texts))
        ids, offsets, words = (rows[:, columns].astype(np.int64) for columns in (0, slice(1, 3), 3))
        return [Pieces(ids[a:b], offsets[a:b], words[a:b]) for a, b in pairwise(offsets_of(sizes).tolist())]

    def frame(self, first_ids: np.ndarray, second_ids: np.ndarray | None = None) -> Framed:
        """One text or a pair between the checkpoint's special tokens, with its segment ids."""
        return self._single.fill(first_ids) if second_ids is None else self._pair.fill(first_ids, second_ids)

    def overhead(self, pair: bool) -> int:
        """How many special tokens `frame` adds."""
        return (self._pair if pair else self._single).overhead

    def tokens(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        """Each piece as the vocabulary spells it. An id that it lacks is spelled as the unknown token."""
        return [self._core.id_to_token(int(token_id)) or self._roles["unk_token"] for token_id in ids]

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """The text that the pieces spell, special tokens included."""
        return self._core.decode([int(token_id) for token_id in ids], skip_special_tokens=False)

    @functools.cached_property
    def _digest(self) -> str:
        identity = repr((tokenizers.__version__, self._roles)) + self._definition
        return hashlib.sha256(identity.encode()).hexdigest()

    def _encode(self, text: str) -> list[_Piece]:
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)
        try:
            encoding = self._core.encode(text, add_special_tokens=False)
        except BaseException as error:
            # The library panics when a regular expression backtracks past its limit. That class cannot be imported.
            if type(error).__name__ != "PanicException":
                raise
            raise CheckpointError(f"Tokenizing {text!r:.60} failed ({error}). Check tokenizer.json.") from None
        ids = encoding.ids
        found = [
            (id, end - len(text[start:end].lstrip()) if text[start : start + 1].isspace() else start, end, word or 0)
            for id, (start, end), word in zip(ids, encoding.offsets, encoding.word_ids, strict=True)
        ]
        if self.special_ids.isdisjoint(ids):
            return found
        return [part for piece in found for part in self._split_special(piece, text)]

    def _split_special(self, piece: _Piece, text: str) -> list[_Piece]:
        """A SentencePiece vocabulary holds the special tokens as pieces too, so a typed one has to be broken up."""
        token_id, start, end, word = piece
        if token_id not in self.special_ids:
            return [piece]
        [token] = self.tokens([token_id])
        if token_id == self.unk_id and text[start:end] != token:
            return [piece]
        parts = []
        for shift, half in ((0, token[:1]), (1, token[1:])):
            for part in self._core.model.tokenize(half):
                first, last = (start + shift + len(half.encode()[:at].decode(errors="ignore")) for at in part.offsets)
                parts.append((part.id, min(first, end), min(last, end), word))
        return parts

    def _encode_with_masks(self, text: str) -> list[_Piece]:
        if self.mask_token is None or self.mask_id is None or self.mask_token not in text:
            return self._encode(text)
        found: list[_Piece] = []
        parts, at = text.split(self.mask_token), 0
        for index, part in enumerate(parts):
            before_mask = index < len(parts) - 1
            kept = part.lstrip() if index and self._mask_strips[1] else part
            shift, words = at + len(part) - len(kept), found[-1][3] + 1 if found else 0
            kept = kept.rstrip() if before_mask and self._mask_strips[0] else kept
            found += [(id, start + shift, end + shift, word + words) for id, start, end, word in self._encode(kept)]
            at += len(part) + len(self.mask_token)
            if before_mask:
                found.append((self.mask_id, at - len(self.mask_token), at, found[-1][3] + 1 if found else 0))
        return found


# Users' readers hold a tokenizer, which makes each of its methods a promise. What only this package needs is below.


def encode_all(tokenizer: Tokenizer, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The texts' pieces end to end, as rows of id, start, end and word, and how many each text has."""
    # One text at a time: the library's batch call starts a thread pool, which then warns at every fork.
    return _flat(list(map(tokenizer._encode, texts)))


def frame_all(
    tokenizer: Tokenizer, ids: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> tuple[Tokens, np.ndarray]:
    """A sequence for each stretch of `ids`, as `frame` makes it, and the place where each stretch now starts."""
    return tokenizer._single.fill_all(ids, starts, sizes)


def digest_of(tokenizer: Tokenizer) -> str:
    """Equal for tokenizers that are sure to give the same pieces."""
    return tokenizer._digest


def with_lookup(tokenizer: Tokenizer, source: EncodeAll) -> Tokenizer:
    """A tokenizer like this one, whose `pieces` come from a faster equal of `encode_all`. A pickle leaves that out."""
    other = object.__new__(type(tokenizer))
    vars(other).update(vars(tokenizer), _source=source, _original=original(tokenizer))
    return other


def original(tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer that `with_lookup` made this one from, or else this one."""
    return tokenizer._original or tokenizer


def memoized(tokenizer: Tokenizer, most: int | None = None) -> Tokenizer:
    """A tokenizer that keeps the pieces of the `most` recent texts. With None it forgets none: use it for one batch."""
    encode = functools.lru_cache(most)(tokenizer._encode)
    return with_lookup(tokenizer, lambda texts: _flat(list(map(encode, texts))))


def _flat(found: Sequence[Sequence[_Piece]]) -> tuple[np.ndarray, np.ndarray]:
    rows = np.fromiter(chain.from_iterable(chain.from_iterable(found)), np.int64).reshape(-1, 4)
    return rows, np.fromiter(map(len, found), np.int64)
