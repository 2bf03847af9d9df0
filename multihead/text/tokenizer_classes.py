"""The tokenizer classes of transformers and PaddleNLP that are reproduced here, and what their settings do."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from multihead.core.errors import CheckpointError, listing, warn

Json = dict[str, Any]


class UnsupportedTokenizerError(CheckpointError):
    """The files may well be whole, but they would give other pieces here than the model was trained on."""


@dataclass(frozen=True, eq=False)
class Family:
    """Classes that split text alike.

    `mark` tells their tokenizer.json from others: it is a type of step, or a key of the model. `defaults` are the
    settings that bear on the pieces. `steps` gives the normalizer, pre-tokenizer and decoder for some settings.
    """

    mark: str
    defaults: Json
    steps: Callable[[Json], Json]

    def build(self, settings: Json) -> Json:
        return self.steps(self.defaults | settings)


def _bert_steps(settings: Json) -> Json:
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": settings["tokenize_chinese_chars"],
        "strip_accents": settings["strip_accents"],
        "lowercase": settings["do_lower_case"],
    }
    decoder = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    return {"normalizer": normalizer, "pre_tokenizer": {"type": "BertPreTokenizer"}, "decoder": decoder}


def _roberta_steps(settings: Json) -> Json:
    level = {"type": "ByteLevel", "add_prefix_space": settings["add_prefix_space"], "trim_offsets": True}
    return {"pre_tokenizer": level, "decoder": level}


def _sentencepiece_steps(settings: Json, first: tuple[Json, ...] = ()) -> Json:
    table = settings.get("precompiled_charsmap")
    steps = [*first, *([{"type": "Precompiled", "precompiled_charsmap": table}] if table else [])]
    scheme = "always" if settings["add_prefix_space"] else "never"
    marks = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, marks]},
        "decoder": marks,
    }


def _albert_steps(settings: Json) -> Json:
    steps: list[Json] = [{"type": "Replace", "pattern": {"String": quotes}, "content": '"'} for quotes in ("``", "''")]
    steps += [] if settings["keep_accents"] else [{"type": "NFKD"}, {"type": "StripAccents"}]
    steps += [{"type": "Lowercase"}] if settings["do_lower_case"] else []
    return _sentencepiece_steps(settings, tuple(steps))


def _deberta_steps(settings: Json) -> Json:
    table = settings.get("precompiled_charsmap")
    steps: list[Json] = [{"type": "Lowercase"}] if settings["do_lower_case"] else []
    steps += [{"type": "Precompiled", "precompiled_charsmap": table}] if table else []
    steps += [{"type": "Strip", "strip_left": False, "strip_right": True}]
    steps += [{"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]
    marks = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    punctuation = [{"type": "Punctuation", "behavior": "Isolated"}] if settings["split_by_punct"] else []
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*punctuation, marks]},
        "decoder": marks,
    }


_BERT_DEFAULTS = {"do_lower_case": True, "strip_accents": None, "tokenize_chinese_chars": True}
BERT = Family("max_input_chars_per_word", _BERT_DEFAULTS, _bert_steps)
ROBERTA = Family("ByteLevel", {"add_prefix_space": False}, _roberta_steps)
ALBERT = Family("Metaspace", {"do_lower_case": True, "keep_accents": False, "add_prefix_space": True}, _albert_steps)
XLM_ROBERTA = Family("Metaspace", {"add_prefix_space": True}, _sentencepiece_steps)
DEBERTA_V2 = Family("Metaspace", {"do_lower_case": False, "split_by_punct": False}, _deberta_steps)
# These split as others do, but number or frame a bare vocabulary in ways of their own.
MPNET, CAMEMBERT = replace(BERT), replace(XLM_ROBERTA)

# A class's name, less "Tokenizer" and "Fast".
_STEMS = {
    "Bert DistilBert Electra ConvBert MobileBert SqueezeBert LayoutLM Lxmert DPRContextEncoder DPRQuestionEncoder "
    "DPRReader Ernie ErnieGram TinyBert PPMiniLM AlbertChinese RobertaChinese": BERT,
    "Roberta RobertaBPE Bart Longformer": ROBERTA,
    "Albert AlbertEnglish": ALBERT,
    "XLMRoberta": XLM_ROBERTA,
    "MPNet": MPNET,
    "Camembert": CAMEMBERT,
    "DebertaV2": DEBERTA_V2,
}
_FAMILIES = {stem: family for stems, family in _STEMS.items() for stem in stems.split()}
# Only their tokenizer.json records how these number and frame their pieces.
_WITH_DEFINITION = {"GPT2": ROBERTA, "Deberta": ROBERTA, "Herbert": None}
_WITHOUT_SETTINGS = ("PreTrained", "TokenizersBackend")
_BY_MODEL_TYPE = {"bert": BERT, "distilbert": BERT, "ernie": BERT, "roberta": ROBERTA, "albert": ALBERT}
_BY_MODEL_TYPE |= {"xlm-roberta": XLM_ROBERTA, "electra": BERT, "mpnet": MPNET, "camembert": CAMEMBERT}
_BY_MODEL_TYPE |= {"deberta-v2": DEBERTA_V2}


def family_of(settings: Json, config: Json, *, has_definition: bool) -> Family | None:
    """The family of the class that a checkpoint names, or else of its model. None if the files alone decide."""
    name = settings.get("tokenizer_class") or settings.get("init_class") or config.get("tokenizer_class")
    if not name:
        return _BY_MODEL_TYPE.get(config.get("model_type", ""))
    stem = name.removesuffix("Fast").removesuffix("Tokenizer")
    # transformers disregards the class that a ModernBERT names.
    if stem in _WITHOUT_SETTINGS or (has_definition and config.get("model_type") == "modernbert"):
        return None
    if stem in (known := _FAMILIES | (_WITH_DEFINITION if has_definition else {})):
        return known[stem]
    if stem in _WITH_DEFINITION:
        raise UnsupportedTokenizerError(
            f"its class {name} is supported only with a tokenizer.json.\n"
            "To write one, load the tokenizer in transformers and call its save_pretrained."
        )
    nearest = "PreTrainedTokenizerFast" if has_definition else "BertTokenizer, say,"
    raise UnsupportedTokenizerError(
        f"its class {name} is not supported, and text would become other pieces than the model was trained on.\n"
        f"Choose another backbone. If you know that {nearest} splits your texts as that class does, make it the "
        "`tokenizer_class` in a copy of the folder's tokenizer_config.json."
    )


def changed_steps(definition: Json, family: Family, settings: Json) -> Json:
    """What replaces the steps of a tokenizer.json that contradicts its settings, which win as in transformers."""
    steps = {step["type"]: step for key in ("normalizer", "pre_tokenizer") for step in _each_step(definition.get(key))}
    if family.mark not in (*steps, *definition["model"]):
        return {}
    found = _settings_of(steps)
    silent = {key: found[key] for key, usual in family.defaults.items() if key not in settings and found[key] != usual}
    if silent:
        kept = listing(f"{key}: {json.dumps(value)}" for key, value in silent.items())
        warn(
            f"The backbone's tokenizer.json amounts to {kept}. That is followed here, but transformers goes by its "
            "own default. To settle it for both, add the setting to tokenizer_config.json."
        )
    agrees = all(settings.get(key, found[key]) == found[key] for key in family.defaults)
    return {} if agrees else family.build(found | settings)


def _each_step(step: Json | None) -> Iterator[Json]:
    if step:
        yield step
        for inner in step.get("normalizers") or step.get("pretokenizers") or ():
            yield from _each_step(inner)


def _settings_of(steps: dict[str, Json]) -> Json:
    """The settings that would give these steps, which are keyed by their types."""
    bert, spaces = steps.get("BertNormalizer", {}), steps.get("Metaspace") or steps.get("ByteLevel", {})
    return {
        "do_lower_case": bert.get("lowercase") or "Lowercase" in steps,
        "strip_accents": bert.get("strip_accents"),
        "tokenize_chinese_chars": bert.get("handle_chinese_chars", False),
        "split_by_punct": "Punctuation" in steps,
        "keep_accents": "StripAccents" not in steps,
        "add_prefix_space": spaces.get("add_prefix_space", spaces.get("prepend_scheme") != "never"),
        "precompiled_charsmap": steps.get("Precompiled", {}).get("precompiled_charsmap"),
    }
