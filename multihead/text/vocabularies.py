"""Reads each form that a checkpoint's vocabulary comes in, as the text of a tokenizer.json."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from multihead.core.errors import CheckpointError

_SENTENCEPIECE = ("sentencepiece.bpe.model", "spiece.model", "sentencepiece.model", "tokenizer.model")
_SETTINGS = ("special_tokens_map.json", "tokenizer_config.json")
FILES = ("tokenizer.json", *_SETTINGS, "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", *_SENTENCEPIECE)

# The usual spellings of each special token, for checkpoints that do not name theirs.
ROLES = {
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "pad_token": ("[PAD]", "<pad>"),
    "mask_token": ("[MASK]", "<mask>"),
}

Json = dict[str, Any]


def read_vocabulary(folder: Path) -> tuple[str, dict[str, str]]:
    """The tokenizer's definition, and those special tokens that the checkpoint names."""
    settings = {key: value for name in _SETTINGS for key, value in _json(folder / name).items() if value is not None}
    named = {role: _content(settings[role]) for role in ROLES if role in settings}
    if (folder / "tokenizer.json").is_file():
        return (folder / "tokenizer.json").read_text(encoding="utf-8-sig"), named
    settings |= named
    if (folder / "vocab.txt").is_file():
        definition, ids = _word_pieces(folder / "vocab.txt", settings)
    elif (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
        definition, ids = _byte_pairs(folder, settings)
    elif models := [folder / name for name in _SENTENCEPIECE if (folder / name).is_file()]:
        definition, ids = _sentence_pieces(models[0], settings)
    else:
        raise CheckpointError("there is no tokenizer.json, vocab.txt, vocab.json with merges.txt, or spiece.model")
    definition |= {"version": "1.0", "added_tokens": _added_tokens(folder, ids, settings)}
    return json.dumps(definition), named


def _word_pieces(file: Path, settings: Json) -> tuple[Json, dict[str, int]]:
    # Not splitlines: Chinese vocabularies hold U+2028 as a token.
    lines = file.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    cells = [line.rpartition("\t") for line in lines]
    numbered = all(tab and number.isdigit() for _, tab, number in cells)  # as the first ERNIE models have it
    ids = {token: int(number) for token, _, number in cells} if numbered else {t: i for i, t in enumerate(lines)}
    capitals = sum(token.istitle() and token.isalpha() and token.isascii() for token in ids)
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
        "strip_accents": settings.get("strip_accents"),
        "lowercase": settings.get("do_lower_case", capitals <= len(ids) // 1000),
    }
    model = {"type": "WordPiece", "vocab": ids, "unk_token": _role("unk_token", ids, settings)}
    return {
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": model | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
        "post_processor": _template(ids, settings, segments=True),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }, ids


def _byte_pairs(folder: Path, settings: Json) -> tuple[Json, dict[str, int]]:
    ids = _json(folder / "vocab.json")
    lines = (folder / "merges.txt").read_text(encoding="utf-8-sig").split("\n")
    level = {"type": "ByteLevel", "add_prefix_space": settings.get("add_prefix_space", False), "trim_offsets": True}
    return {
        "pre_tokenizer": level,
        "model": {"type": "BPE", "vocab": ids, "merges": [m for m in lines if m and not m.startswith("#version")]},
        "post_processor": _template(ids, settings, segments=False),
        "decoder": level,
    }, ids


def _sentence_pieces(file: Path, settings: Json) -> tuple[Json, dict[str, int]]:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(file.read_bytes())  # type: ignore[attr-defined]
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise CheckpointError(f"{file.name} is not a unigram model, so its tokenizer.json is needed too")
    pieces = [(piece.piece, piece.score) for piece in model.pieces]
    albert = any(piece == settings.get("cls_token", "[CLS]") != "<s>" for piece, _ in pieces)
    steps: list[Json] = []
    if albert:
        steps += [{"type": "Replace", "pattern": {"String": quotes}, "content": '"'} for quotes in ("``", "''")]
        steps += [] if settings.get("keep_accents") else [{"type": "NFKD"}, {"type": "StripAccents"}]
        steps += [{"type": "Lowercase"}] if settings.get("do_lower_case", True) else []
    else:
        # XLM-R keeps fairseq's numbering: four special tokens in place of SentencePiece's three, and the mask last.
        pieces = [*((token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")), *pieces[3:], ("<mask>", 0.0)]
    if table := model.normalizer_spec.precompiled_charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()})
    ids = {piece: index for index, (piece, _) in enumerate(pieces)}
    marks = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, marks]},
        "model": {"type": "Unigram", "vocab": pieces, "unk_id": ids[_role("unk_token", ids, settings)]},
        "post_processor": _template(ids, settings, segments=albert),
        "decoder": marks,
    }, ids


def _template(ids: Mapping[str, int], settings: Json, *, segments: bool) -> Json:
    """BERT's frame, with segments, or RoBERTa's, which parts two texts by a second separator instead."""
    cls, sep = ([token, ids[token]] for token in (_role(role, ids, settings) for role in ("cls_token", "sep_token")))
    if segments:
        return {"type": "BertProcessing", "cls": cls, "sep": sep}
    prefix = settings.get("add_prefix_space", False)
    return {"type": "RobertaProcessing", "cls": cls, "sep": sep, "trim_offsets": True, "add_prefix_space": prefix}


def _added_tokens(folder: Path, ids: Mapping[str, int], settings: Json) -> list[Json]:
    """The special tokens, and any that were added to the vocabulary later."""
    extra = [_content(token) for token in settings.get("additional_special_tokens", ())]
    special = {name for role in ROLES for name in _spellings(role, ids, settings)[:1]} | {*extra}
    known = {name: ids[name] for name in special if name in ids} | _json(folder / "added_tokens.json")
    tokens = {
        number: {"content": name, "special": name in special, "normalized": name not in special}
        | {"lstrip": name == "<mask>"}
        for name, number in known.items()
    }
    tokens |= {int(number): token for number, token in settings.get("added_tokens_decoder", {}).items()}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return [flags | tokens[number] | {"id": number} for number in sorted(tokens)]


def _spellings(role: str, ids: Mapping[str, int], settings: Json) -> list[str]:
    return [name for name in (settings.get(role, ""), *ROLES[role]) if name and name in ids]


def _role(role: str, ids: Mapping[str, int], settings: Json) -> str:
    if names := _spellings(role, ids, settings):
        return names[0]
    raise CheckpointError(f"its vocabulary has no {settings.get(role, ' or '.join(ROLES[role]))}")


def _content(token: str | Json) -> str:
    return token if isinstance(token, str) else token["content"]


def _json(file: Path) -> Json:
    try:
        return json.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    except ValueError as error:
        raise CheckpointError(f"{file.name} is not valid JSON ({error})") from None
