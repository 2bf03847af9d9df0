"""Heads hold a task's own parameters, and turn the encoder's states into scores and a loss."""

from multihead.core.lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "Head": "multihead.heads.base",
        "SentenceHead": "multihead.heads.sentence",
        "Classify": "multihead.heads.classify",
        "MultiLabel": "multihead.heads.multi_label",
        "Regression": "multihead.heads.regression",
        "Match": "multihead.heads.match",
        "SequenceLabel": "multihead.heads.sequence_label",
        "MRC": "multihead.heads.mrc",
        "MaskLM": "multihead.heads.mask_lm",
        "Dependency": "multihead.heads.dependency",
        "Spans": "multihead.heads.spans",
        "Relation": "multihead.heads.relation",
        "MultipleChoice": "multihead.heads.multiple_choice",
        "Lemma": "multihead.heads.lemma",
        "Embedding": "multihead.heads.embedding",
    },
)
