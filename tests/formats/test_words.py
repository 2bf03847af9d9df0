import random

import pytest

from multihead.core.errors import DataError
from tests.formats.reading import Tagged, pairs, records, write

CONLL = "#\tO\n#oslo\tB-city\n\nNew York\tB-city\nis\tO\nbig\tO\n\n"
SENTENCES = [(["#", "#oslo"], ["O", "B-city"]), (["New York", "is", "big"], ["B-city", "O", "O"])]
CONLLU = """# sent_id = s1
# text = don't 10 000
1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tdo\tdo\tAUX\t_\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\t_\t_\t1\tadvmod\t_\t_
2.1\tgo\tgo\tVERB\t_\t_\t_\t_\t_\t_
3\t10 000\t10 000\tNUM\t_\t_\t1\tobj\t_\t_
"""


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv"])
@pytest.mark.parametrize(
    "content",
    [
        CONLL,
        CONLL.rstrip(),
        CONLL.replace("\n\n", "\n\t\n"),
        CONLL.replace("\n", " \r\n").encode("utf-16"),
        "-DOCSTART- -X- -X- O\n\n" + CONLL,
        "# sent_id = 1\n" + CONLL,
        "token\ttag\n" + CONLL,
        CONLL.replace("\t", "\tNN\t"),
    ],
)
def test_conll_as_people_save_it_reads_as_the_clean_file(tmp_path, name, content):
    assert pairs(Tagged(write(tmp_path, name, content))) == SENTENCES


def test_random_sentences_come_back_as_they_were_written(tmp_path):
    words = ["#", "#tag", '"', ",", "=", "O", "很", "\u00a0", "\u200b", "word", "1", "{", "["]
    for seed in range(200):
        rng = random.Random(seed)
        tags = rng.choice([["O", "B-x", "I-x"], ["NOUN", "VERB"]])
        sizes = [rng.randint(1, 6) for _ in range(rng.randint(2, 5))]
        sentences = [(rng.choices(words, k=size), rng.choices(tags, k=size)) for size in sizes]
        mark = rng.choice(["\t", " ", "   "])
        content = "\n\n".join("\n".join(map(mark.join, zip(*one, strict=True))) for one in sentences)
        assert pairs(Tagged(write(tmp_path, rng.choice(["a.conll", "a.txt"]), content))) == sentences, seed


def test_a_conll_column_is_chosen_by_index(tmp_path):
    path = write(tmp_path, "a.conll", "EU NNP B-ORG\nrejects VBZ O\n")
    assert pairs(Tagged(path, label=1)) == [(["EU", "rejects"], ["NNP", "VBZ"])]


def test_a_word_without_its_tag_is_refused_with_the_line(tmp_path):
    with pytest.raises(DataError, match="line 8: 1 column in 'alone', but a word's line has 2"):
        Tagged(write(tmp_path, "a.conll", CONLL + "alone\n")).read()


@pytest.mark.parametrize("name", ["a.conllu", "a.conll", "a.txt"])
def test_conllu_gives_whole_syntactic_words(tmp_path, name):
    path = write(tmp_path, name, CONLLU)
    (sentence,) = records(path)
    assert sentence["words"] == sentence["form"] == ["do", "n't", "10 000"]
    assert (sentence["tags"], sentence["head"]) == (["AUX", "PART", "NUM"], ["0", "1", "1"])
    assert sentence["text"] == "don't 10 000"
    assert [Tagged(path, id=id).read()[0].id for id in (None, "sent_id")] == [None, "s1"]


def test_conllu_sentences_that_run_together_are_refused(tmp_path):
    with pytest.raises(DataError, match="line 11: the word's id is '1', where 4 is due"):
        records(write(tmp_path, "a.conllu", CONLLU * 2))


def test_palms_separator_is_left_in_the_cells(tmp_path):
    path = write(tmp_path, "a.tsv", "text_a\tlabel\n海\x02钓\tB-LOC\x02O\n\n比\x02赛\tO\x02O\n")
    assert records(path, names={"text_a", "label", "tags"})[0] == {"text_a": "海\x02钓", "label": "B-LOC\x02O"}


def test_a_folder_gives_whichever_parallel_files_it_has(tmp_path):
    write(tmp_path, "seq.in", "to  Oslo\nstop\n")
    write(tmp_path, "seq.out", "O B-city \nO\n\n")
    assert records(tmp_path)[0] == {"text": "to  Oslo", "words": ["to", "Oslo"], "tags": ["O", "B-city"]}
    write(tmp_path, "label", "go\n")
    with pytest.raises(DataError, match="label has no line 2"):
        records(tmp_path)
