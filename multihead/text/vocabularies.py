"""Reads each form that a checkpoint's vocabulary comes in, as the text of a tokenizer.json."""

import base64
import json
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from multihead.core.errors import CheckpointError
from multihead.text.tokenizer_classes import (
    ALBERT,
    BERT,
    CAMEMBERT,
    DEBERTA_V2,
    MPNET,
    ROBERTA,
    XLM_ROBERTA,
    Family,
    Json,
    UnsupportedTokenizerError,
    changed_steps,
    family_of,
)

_SENTENCEPIECE = ("sentencepiece.bpe.model", "spiece.model", "spm.model", "sentencepiece.model", "tokenizer.model")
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


def read_vocabulary(folder: Path) -> tuple[str, dict[str, str]]:
    """The tokenizer's definition, and those special tokens that the checkpoint names."""
    stated = (pair for name in _SETTINGS for pair in _json(folder / name).items())
    # A null `strip_accents` says that accents go if capitals do.
    settings = {key: value for key, value in stated if value is not None or key == "strip_accents"}
    named = {role: _content(settings[role]) for role in ROLES if role in settings}
    settings |= named
    has_definition = (folder / "tokenizer.json").is_file()
    family = family_of(settings, _json(folder / "config.json"), has_definition=has_definition)
    if has_definition:
        return _definition(folder / "tokenizer.json", family, settings), named
    if family is MPNET:  # its vocabulary has BERT's special tokens too
        named = {role: ROLES[role][1] for role in ("cls_token", "sep_token", "pad_token", "mask_token")} | named
    definition, ids = _bare_vocabulary(folder, family, settings | named)
    definition |= {"version": "1.0", "added_tokens": _added_tokens(folder, ids, settings | named)}
    return json.dumps(definition), named


def _definition(file: Path, family: Family | None, settings: Json) -> str:
    """A tokenizer.json, with the settings that it contradicts and the added words that it lacks."""
    text = file.read_text(encoding="utf-8-sig")
    words = [token for token in _with_ids(settings.get("added_tokens_decoder", {})) if not token["special"]]
    if family is None and not words:
        return text
    definition = _json(file)
    changes = changed_steps(definition, family, settings) if family else {}
    added = definition.get("added_tokens", [])
    known = {token["content"] for token in added}
    if lacking := [token for token in words if token["content"] not in known]:
        changes["added_tokens"] = added + lacking
    return json.dumps(definition | changes) if changes else text


def _bare_vocabulary(folder: Path, family: Family | None, settings: Json) -> tuple[Json, dict[str, int]]:
    """Where there are several, that of the family is taken."""
    model = next((folder / name for name in _SENTENCEPIECE if (folder / name).is_file()), None)
    has_merges = (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file()
    if model and family in (ALBERT, XLM_ROBERTA, CAMEMBERT, DEBERTA_V2):
        return _sentence_pieces(model, family, settings)
    if (folder / "vocab.txt").is_file() and not (has_merges and family is ROBERTA):
        return _word_pieces(folder / "vocab.txt", settings, segments=family is not MPNET)
    if has_merges:
        return _byte_pairs(folder, settings)
    if model:
        return _sentence_pieces(model, None, settings)
    raise CheckpointError("there is no tokenizer.json, vocab.txt, vocab.json with merges.txt, or spiece.model")


def _word_pieces(file: Path, settings: Json, *, segments: bool) -> tuple[Json, dict[str, int]]:
    # Not splitlines: Chinese vocabularies hold U+2028 as a token.
    lines = file.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    if all(line.partition(" ")[2].isdigit() for line in lines):
        raise UnsupportedTokenizerError(
            "its vocab.txt is that of fastBPE, whose classes, such as BertweetTokenizer and PhobertTokenizer, are not "
            "supported.\nChoose another backbone."
        )
    cells = [line.rpartition("\t") for line in lines]
    numbered = all(tab and number.isdigit() for _, tab, number in cells)  # as the first ERNIE models have it
    ids = {token: int(number) for token, _, number in cells} if numbered else {t: i for i, t in enumerate(lines)}
    model = {"type": "WordPiece", "vocab": ids, "unk_token": _role("unk_token", ids, settings)}
    return BERT.build(settings if "do_lower_case" in settings else _casing_of(ids) | settings) | {
        "model": model | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
        "post_processor": _template(ids, settings, segments=segments),
    }, ids


def _casing_of(tokens: Collection[str]) -> Json:
    """A vocabulary keeps the capitals and the accents that it has many of. A few strays are found in any."""
    capitals = sum(token.istitle() and token.isalpha() for token in tokens)
    accented = sum(not unicodedata.is_normalized("NFD", token) for token in tokens)
    strips = False if accented > len(tokens) // 100 else None
    return {"do_lower_case": capitals <= len(tokens) // 1000, "strip_accents": strips}


def _byte_pairs(folder: Path, settings: Json) -> tuple[Json, dict[str, int]]:
    ids = _json(folder / "vocab.json")
    lines = (folder / "merges.txt").read_text(encoding="utf-8-sig").split("\n")
    return ROBERTA.build(settings) | {
        "model": {"type": "BPE", "vocab": ids, "merges": [m for m in lines if m and not m.startswith("#version")]},
        "post_processor": _template(ids, settings, segments=False),
    }, ids


def _sentence_pieces(file: Path, family: Family | None, settings: Json) -> tuple[Json, dict[str, int]]:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(file.read_bytes())  # type: ignore[attr-defined]
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise CheckpointError(f"{file.name} is not a unigram model, so its tokenizer.json is needed too")
    pieces = [(piece.piece, piece.score) for piece in model.pieces]
    has_cls = any(piece == settings.get("cls_token", "[CLS]") != "<s>" for piece, _ in pieces)
    family = family or (ALBERT if has_cls else XLM_ROBERTA)
    if family is XLM_ROBERTA:
        # XLM-R keeps fairseq's numbering: four special tokens in place of SentencePiece's three, and the mask last.
        pieces = [*((token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")), *pieces[3:], ("<mask>", 0.0)]
    elif family is CAMEMBERT:
        unused = ("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>")
        pieces = [*((token, 0.0) for token in unused), ("<unk>NOTUSED", -100.0), *pieces[1:], ("<mask>", 0.0)]
    elif family is DEBERTA_V2 and all(piece != "[MASK]" for piece, _ in pieces):
        pieces.append(("[MASK]", 0.0))
    ids = {piece: index for index, (piece, _) in enumerate(pieces)}
    table = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    return family.build(settings | {"precompiled_charsmap": table}) | {
        "model": {"type": "Unigram", "vocab": pieces, "unk_id": ids[_role("unk_token", ids, settings)]},
        "post_processor": _template(ids, settings, segments=family in (ALBERT, DEBERTA_V2)),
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
    return _with_ids(tokens | settings.get("added_tokens_decoder", {}))


def _with_ids(tokens: Mapping[Any, Json]) -> list[Json]:
    """Added tokens by their numbers, as a tokenizer.json lists them. Of two with one number, the later stands."""
    numbered = {int(number): token for number, token in tokens.items()}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return [flags | numbered[number] | {"id": number} for number in sorted(numbered)]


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
