import random

import pytest

import multihead as mh
from multihead.readers import LemmaReader
from multihead.text.edit_rules import EditRule, Lemmatizer
from tests.formats.reading import write
from tests.inference.test_predict_command import predict


@pytest.mark.parametrize(
    ("word", "lemma", "other", "its_lemma"),
    [
        ("cities", "city", "Berries", "berry"),
        ("cities", "city", "cats", None),
        ("Americans", "American", "Latvians", "Latvian"),
        ("PARIS", "Paris", "RIGA", "Riga"),
        ("gemacht", "machen", "gesagt", "sagen"),
        ("is", "be", "this", None),
        ("are", "be", "Are", "be"),
    ],
)
def test_a_rule_carries_over_to_like_words(word, lemma, other, its_lemma):
    assert EditRule.between(word, lemma).apply(other) == its_lemma


@pytest.mark.parametrize("seed", range(3))
def test_the_rules_of_any_words_give_their_lemmas_back(seed):
    draw = random.Random(seed)
    pairs = [["".join(draw.choices('abAİßΣ" 1', k=draw.randint(1, 6))) for _ in range(2)] for _ in range(300)]
    lemmatizer = Lemmatizer([EditRule.between(*pair).label for pair in pairs])
    assert all(at in lemmatizer.candidates(word)[lemma] for at, (word, lemma) in enumerate(pairs))


def test_a_blank_lemma_is_none_unless_the_word_is_one_too():
    [example] = LemmaReader([{"words": ["good", "bye", "_"], "lemmas": ["good", "_", "_"]}]).read()
    assert example.target == ("good", None, "_")
    with pytest.raises(mh.DataError, match="2 words, but 1 lemmas"):
        LemmaReader([{"words": ["good", "bye"], "lemmas": ["good"]}]).read()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
def test_lemmas_share_a_treebanks_pass_and_score_as_its_own_scorer_says(micro, tmp_path):
    from udtools import udeval

    def treebank(name, *sentences):
        lines = [
            "".join(
                f"{at}\t{pair.replace('/', chr(9))}\tX\t_\t_\t{at - 1}\t{'dep' if at > 1 else 'root'}\t_\t_\n"
                for at, pair in enumerate(text.split(), 1)
            )
            for text in sentences
        ]
        return write(tmp_path, name, "\n".join(lines) + "\n")

    train = treebank("train.conllu", "Taxis/taxi went/go", "cities/city rain/rain", "books/book now/now")
    test = treebank("test.conllu", "Berries/berry went/go", "mice/mouse now/now")
    encoder = mh.backbones.load(micro)
    trainer = mh.MultiHeadTrainer(
        [mh.Trainer("stems", encoder, mh.heads.Lemma()), mh.Trainer("tree", encoder, mh.heads.Dependency())],
        progress=False,
    )
    plan = trainer.fit_readers_with_mixratio([LemmaReader(train), mh.readers.DependencyReader(train)], num_epochs=1)
    assert plan.groups == [["stems", "tree"]]
    trainer.save(tmp_path / "model")
    predict(tmp_path / "model", test, "-o", tmp_path / "out.conllu")
    theirs = udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (test, tmp_path / "out.conllu")))
    assert trainer.predictor().evaluate({"stems": test})["stems"]["accuracy"] == theirs["Lemmas"].f1 == 0.75


@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
def test_data_that_needs_a_new_rule_can_go_on_from_a_saved_model_or_learn_from_it(micro, tmp_path):
    old, new = [{"words": ["books"], "lemmas": ["book"]}], [{"words": ["taxis", "cities"], "lemmas": ["taxi", "city"]}]
    first = mh.Trainer("stems", mh.backbones.load(micro), mh.heads.Lemma())
    first.fit_reader(LemmaReader(old), 1, progress=False)
    first.save(tmp_path / "first")
    later = mh.Trainer("stems", mh.backbones.load(tmp_path / "first"))
    later.fit_reader(LemmaReader(new), 1, start_from=tmp_path / "first", progress=False)
    student = mh.Trainer("stems", mh.backbones.load(micro), teacher=str(tmp_path / "first"))
    student.fit_reader(LemmaReader(new), 1, progress=False)
    student.train()
    found = [task.predictor().predict("cities")["stems"]["lemmas"] for task in (later, student)]
    assert found[0] == ["city"] and found[1] in (["city"], ["citie"])
