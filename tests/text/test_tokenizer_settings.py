"""A tokenizer's class and settings give transformers' pieces, or a refusal that names the class."""

import json
import shutil
import warnings

import pytest

import multihead as mh
from multihead.config.file import ConfigFile
from multihead.core.errors import CheckpointError
from multihead.text.tokenizer import Tokenizer
from multihead.training.from_config import train_config
from tests.conftest import ROOT
from tests.distributed.mix import alike
from tests.micro import fitted_trainer, history, reviews
from tests.text.samples import ALBERT, BERT, ROBERTA, folder_of, texts, tokenizer_of
from tests.text.test_tokenizer import SPECIAL, spelled, with_vocabulary

CASED = "google-bert/bert-base-cased"
BARE = {BERT: ["vocab.txt"], CASED: ["vocab.txt"], ROBERTA: ["vocab.json", "merges.txt"], ALBERT: ["spiece.model"]}


def write_settings(folder, file="tokenizer_config.json", **settings):
    (folder / file).write_text(json.dumps(settings))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::multihead.MultiheadWarning")
@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (CASED, {"tokenizer_class": "BertTokenizer", "do_lower_case": True}),
        (CASED, {"do_lower_case": False, "strip_accents": True}),
        (BERT, {"tokenizer_class": "DistilBertTokenizerFast", "do_lower_case": False}),
        (BERT, {"tokenizer_class": "ElectraTokenizer", "strip_accents": False, "tokenize_chinese_chars": False}),
        (BERT, {"added_tokens_decoder": {"30522": {"content": "unbelievably", "normalized": True, "special": False}}}),
        (ROBERTA, {"add_prefix_space": True}),
        (ALBERT, {"do_lower_case": False, "keep_accents": True}),
        (ALBERT, {"tokenizer_class": "AlbertTokenizer", "add_prefix_space": False}),
    ],
)
def test_settings_give_the_pieces_of_transformers_and_are_saved(name, settings, bare, tmp_path):
    transformers = pytest.importorskip("transformers")
    for file in ("config.json", *(BARE[name] if bare else ())):
        shutil.copy(folder_of(name) / file, tmp_path)
    if not bare:
        tokenizer_of(name).save(tmp_path)
    write_settings(tmp_path, **settings)
    Tokenizer.from_folder(tmp_path).save(tmp_path / "saved")
    samples = texts(40)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(samples, add_special_tokens=False)["input_ids"]
    assert [pieces.ids.tolist() for pieces in tokenizer_of(name).pieces(samples)] != expected
    for folder in (tmp_path, tmp_path / "saved"):
        assert [pieces.ids.tolist() for pieces in Tokenizer.from_folder(folder).pieces(samples)] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "file", "settings"),
    [
        ("mpnet", "vocab.txt", {}),
        ("camembert", "sentencepiece.bpe.model", {}),
        ("deberta-v2", "spm.model", {}),
        ("deberta-v2", "spm.model", {"do_lower_case": True, "split_by_punct": True}),
    ],
)
def test_a_bare_vocabulary_is_numbered_and_framed_as_its_architectures_class_does(model_type, file, settings, tmp_path):
    import sentencepiece
    import transformers

    samples = texts(40)
    if file == "vocab.txt":
        words = (folder_of(BERT) / file).read_text("utf-8")
        (tmp_path / file).write_text("<s>\n<pad>\n</s>\n<unk>\n" + words + "<mask>\n", "utf-8")
    else:
        names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
        special = names | {"pad_id": 0, "unk_id": 3} if model_type == "deberta-v2" else {}
        with (tmp_path / file).open("wb") as model:
            options = {"vocab_size": 300, "hard_vocab_limit": False, "minloglevel": 2, **special}
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts(200, 1)), model_writer=model, **options
            )
    write_settings(tmp_path, "config.json", model_type=model_type)
    write_settings(tmp_path, **settings)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path / "saved")
    for ours in map(Tokenizer.from_folder, (tmp_path, tmp_path / "saved")):
        pieces = [found.ids for found in ours.pieces(samples)]
        assert [ours.frame(ids, pieces[0]).ids.tolist() for ids in pieces] == theirs(samples, samples[:1] * 40)[
            "input_ids"
        ]
        assert ours.mask_id == theirs.mask_token_id


def test_a_tokenizer_json_stands_where_no_setting_of_its_class_contradicts_it(tmp_path):
    with_vocabulary(tmp_path, [*SPECIAL, "oslo", "Oslo"]).save(tmp_path)
    write_settings(tmp_path, tokenizer_class="PreTrainedTokenizerFast", do_lower_case=True)
    assert spelled(Tokenizer.from_folder(tmp_path), "Oslo") == ["Oslo"]
    write_settings(tmp_path, tokenizer_class="BertTokenizer")
    with pytest.warns(mh.MultiheadWarning, match="do_lower_case: false"):
        assert spelled(Tokenizer.from_folder(tmp_path), "Oslo") == ["Oslo"]


@pytest.mark.parametrize(
    ("words", "text"),
    [("Мой ёж", "Мой ёж"), ("Καλή μέρα", "Καλή μέρα"), ("мой ёж", "Мой Ёж"), ("서울 역", "서울 역"), ("ete", "Été")],
)
def test_a_vocabulary_without_settings_keeps_the_capitals_and_accents_that_it_has(tmp_path, words, text):
    assert spelled(with_vocabulary(tmp_path, [*SPECIAL, *words.split()]), text) == words.split()


@pytest.mark.parametrize("has_definition", [False, True])
@pytest.mark.parametrize("file", ["tokenizer_config.json", "config.json"])
@pytest.mark.parametrize("name", ["BertJapaneseTokenizer", "PhobertTokenizer", "RoFormerTokenizerFast", "OwnTokenizer"])
def test_another_class_is_refused_by_name(tmp_path, name, file, has_definition):
    tokenizer = with_vocabulary(tmp_path, [*SPECIAL, "a"])
    if has_definition:
        tokenizer.save(tmp_path)
        write_settings(tmp_path)
    write_settings(tmp_path, file, tokenizer_class=name)
    with pytest.raises(CheckpointError, match=f"class {name} is not supported") as refusal:
        Tokenizer.from_folder(tmp_path)
    assert "Fetch" not in str(refusal.value)


def test_bare_vocabularies_of_other_kinds_are_refused(tmp_path):
    with pytest.raises(CheckpointError, match="fastBPE"):
        with_vocabulary(tmp_path, ["rain 12", "ta@@ 7"])
    with pytest.raises(CheckpointError, match=r"DebertaTokenizer is supported only with a tokenizer\.json"):
        with_vocabulary(tmp_path, SPECIAL, tokenizer_class="DebertaTokenizer")


def test_many_unknown_pieces_get_a_warning_with_their_share(micro):
    def fit(rows):
        mh.Trainer("mood", mh.backbones.load(micro), mh.heads.Classify()).fit_reader(mh.readers.ClassifyReader(rows))

    odd = {"text": "what a grim dank cold stay", "label": "bad"}
    with pytest.warns(mh.MultiheadWarning, match=r"'mood': 30% of the pieces are unknown .* record 2\)"):
        fit([{"text": "such a lovely stay", "label": "good"}, odd])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*pieces are unknown")
        fit([*reviews(16), odd])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
@pytest.mark.parametrize("from_python", [False, True])
def test_a_run_of_the_first_release_resumes_with_the_tokenizer_that_it_began_with(tmp_path, from_python):
    saved = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", tmp_path / "saved")
    config = ConfigFile(saved / "run" / "config.yaml")
    if from_python:
        # The backbone now reads as a tokenizer that gives other pieces.
        Tokenizer.from_folder(saved / "backbone").save(saved / "backbone")
        definition = json.loads((saved / "backbone" / "tokenizer.json").read_text())
        definition["normalizer"] = {"type": "Replace", "pattern": {"String": "a"}, "content": " a "}
        write_settings(saved / "backbone", "tokenizer.json", **definition)
        fitted_trainer(config).train(config.output, dev=config.readers("dev"), resume=True)
    else:
        write_settings(saved / "backbone", tokenizer_class="BertJapaneseTokenizer")
        train_config(config, resume=True)
    expected = json.loads((saved / "expected.json").read_text())["losses"]
    assert alike([line["losses"] for line in history(saved / "run")], expected, 1e-3)
