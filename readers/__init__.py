"""Readers turn a user's files or records into a task's examples and batches."""

from multihead.core.lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "Reader": "multihead.readers.base",
        "SentenceReader": "multihead.readers.sentence",
        "WordReader": "multihead.readers.words",
        "Column": "multihead.readers.columns",
        "DataFile": "multihead.readers.formats.data_file",
        "ops": "multihead.readers.ops",
        "ClassifyReader": "multihead.readers.classify",
        "MultiLabelReader": "multihead.readers.multi_label",
        "RegressionReader": "multihead.readers.regression",
        "MatchReader": "multihead.readers.match",
        "SequenceLabelReader": "multihead.readers.sequence_label",
        "MRCReader": "multihead.readers.mrc",
        "MaskLMReader": "multihead.readers.mask_lm",
        "DependencyReader": "multihead.readers.dependency",
        "SpansReader": "multihead.readers.spans",
        "RelationReader": "multihead.readers.relation",
        "MultipleChoiceReader": "multihead.readers.multiple_choice",
        "LemmaReader": "multihead.readers.lemma",
        "EmbeddingReader": "multihead.readers.embedding",
    },
)
