"""Plain text, with pieces hidden for the model to guess."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from multihead.core.batch import Framed, Mode, TaskBatch, Tokens, flat
from multihead.core.errors import ConfigError, DataError
from multihead.core.notes import Notes
from multihead.core.options import Share
from multihead.core.records import Example, Schema
from multihead.core.spec import TOKEN_SPECS, Spec
from multihead.decoding.mask_lm import Masks
from multihead.readers.base import Reader
from multihead.readers.cells.values import as_text
from multihead.readers.columns import Column, RawColumn
from multihead.readers.sentence import TEXT_NAMES
from multihead.text.tokenizer import Pieces, Tokenizer
from multihead.text.truncation import best_windows, room_for, windows

USUAL_MASK = "[MASK]"
# Each mask gets a score for every token of the vocabulary, which takes the memory of dozens of characters of text.
MAX_MASKS, _CHARACTERS_PER_MASK = 512, 64


class MaskLMReader(Reader):
    """`masked` gives the places of the tokens to guess, and `masked_ids` what stood there.

    To predict, they are the mask tokens typed in the text. An example's target is its own text.
    """

    outputs_attr = {
        **TOKEN_SPECS,
        "masked": Spec("int64", ("masks",)),
        "masked_ids": Spec("int64", ("masks",), target=True),
    }
    _leaves_on_disk = True
    _ordinary: np.ndarray

    def __init__(
        self,
        source: Any = None,
        *,
        text: str | int | None = None,
        mask_rate: Annotated[Share, Field(gt=0)] = 0.15,
        whole_word: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        self._text = RawColumn("text", TEXT_NAMES, text, kind="text")
        self._mask_rate = mask_rate
        self._whole_word = whole_word

    def columns(self) -> Sequence[Column]:
        return [self._text]

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        text = as_text(values["text"], where)
        if not text.strip():
            notes.add("A text is empty", where)
        return Example({"text": text}, text if text.strip() else None)

    def learn(self, examples: Sequence[Example]) -> Schema:
        if examples and not any(example.target for example in examples):
            raise DataError(f"{examples[0].where}: every text is empty. Set `text` to the column that holds them.")
        return Schema()

    def bind(self, tokenizer: Tokenizer, schema: Schema, max_len: int) -> Self:
        if tokenizer.mask_id is None:
            raise ConfigError("mask_lm needs a mask token, and this backbone has none. Choose another backbone.")
        bound = super().bind(tokenizer, schema, max_len)
        bound._ordinary = np.delete(np.arange(tokenizer.vocab_size), list(tokenizer.special_ids))
        return bound

    def describe(self, example: Example) -> dict[str, Any]:
        return dict(example.inputs)

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        room = room_for(self.tokenizer, self.max_len)
        if mode == "predict":
            return self._typed_masks(examples, room)
        texts = self.tokenizer.pieces(example.inputs["text"] for example in examples)
        sequences, places, hidden, spans = [], [], [], []
        for pieces, seed in zip(texts, seeds, strict=True):
            random = np.random.default_rng(seed)
            # A long text is cut at another place on each pass, so that all of it is seen in time.
            start = random.integers(max(len(pieces) - room, 0) + 1)
            ids, words = pieces.ids[start : start + room], pieces.words[start : start + room]
            chosen = self._choose(ids, words, random)
            sequences.append(self.tokenizer.frame(self._hide(ids, chosen, random)))
            places.append(chosen)
            hidden.append(ids[chosen])
            spans.append(pieces.offsets[start + chosen])
        tokens = Tokens.pack(sequences)
        fields = {"masked": _in_batch(places, sequences, tokens), "masked_ids": flat(hidden)}
        cut = [index for index, pieces in enumerate(texts) if len(pieces) > room]
        return TaskBatch(examples, tokens, fields, details=Masks(spans, self.tokenizer), cut=cut)

    def _scoring_cost(self, inputs: Mapping[str, Any]) -> int:
        text, spellings = inputs.get("text"), {USUAL_MASK, self.tokenizer.mask_token or USUAL_MASK}
        return _CHARACTERS_PER_MASK * sum(map(text.count, spellings)) if isinstance(text, str) else 0

    def _choose(self, ids: np.ndarray, words: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The places of about `mask_rate` of the pieces, and of at least one. Unknown pieces teach nothing."""
        places = np.flatnonzero(ids != self.tokenizer.unk_id)
        wanted = max(1, int(self._mask_rate * len(places) + random.random()))
        units = words[places] if self._whole_word else places
        _, units, sizes = np.unique(units, return_inverse=True, return_counts=True)
        taken, left = np.zeros(len(sizes), bool), wanted
        for unit in random.permutation(len(sizes)).tolist():
            if sizes[unit] <= left:
                taken[unit], left = True, left - sizes[unit]
                if not left:
                    break
        # Where no word is short enough, as in a script that the tokenizer does not split, pieces must do.
        return places[taken[units]] if taken.any() else np.sort(random.permutation(places)[:wanted])

    def _hide(self, ids: np.ndarray, chosen: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Of the chosen pieces, 80% become the mask, 10% become any piece, and 10% stay."""
        shown, fates = ids.copy(), random.random(len(chosen))
        shown[chosen[fates < 0.8]] = self.tokenizer.mask_id
        swapped = chosen[fates >= 0.9]
        shown[swapped] = random.choice(self._ordinary, len(swapped))
        return shown

    def _typed_masks(self, examples: Sequence[Example], room: int) -> TaskBatch:
        """A long text gets the windows that show its masks with the most context, so that none goes unanswered."""
        sequences, places, owners, spans = [], [], [], []
        for index, example in enumerate(examples):
            pieces, masks, typed = self._find_masks(example.inputs["text"])
            if len(masks) > MAX_MASKS:
                raise DataError(f"{example.where}: {len(masks):,} masks, but the limit is {MAX_MASKS}. Split the text.")
            parts = windows(len(pieces), room, room // 2)
            homes = best_windows(parts)[masks]
            for home in np.unique(homes).tolist() or [0]:
                start, end = parts[home]
                sequences.append(self.tokenizer.frame(pieces.ids[start:end]))
                places.append(masks[homes == home] - start)
                owners.append(index)
            spans.append(typed[np.argsort(homes, kind="stable")])
        tokens = Tokens.pack(sequences)
        fields = {"masked": _in_batch(places, sequences, tokens)}
        return TaskBatch(examples, tokens, fields, np.array(owners, np.int64), Masks(spans, self.tokenizer))

    def _find_masks(self, text: str) -> tuple[Pieces, np.ndarray, np.ndarray]:
        """The text's pieces, the places of the masks among them, and the masks' characters in the text as typed."""
        token = self.tokenizer.mask_token or USUAL_MASK
        (pieces,) = self.tokenizer.pieces([text.replace(USUAL_MASK, token)], keep_mask=True)
        masks = np.flatnonzero(pieces.ids == self.tokenizer.mask_id)
        respelled = list(accumulate(len(part) + len(token) for part in text.split(USUAL_MASK)[:-1]))
        shifts = np.searchsorted(respelled, pieces.offsets[masks], "right") * (len(USUAL_MASK) - len(token))
        return pieces, masks, pieces.offsets[masks] + shifts


def _in_batch(places: Sequence[np.ndarray], sequences: Sequence[Framed], tokens: Tokens) -> np.ndarray:
    """Places among each sequence's pieces, as places among the batch's tokens."""
    rows = zip(places, sequences, tokens.offsets, strict=False)
    return flat([chosen + sequence.first_start + start for chosen, sequence, start in rows])
