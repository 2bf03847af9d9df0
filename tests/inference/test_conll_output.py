"""CoNLL-U output, as Universal Dependencies' own scorer and validator see it."""

import io
import json
import random

import pytest
from udtools import Validator, udeval

import multihead as mh
from multihead import heads, readers
from tests.inference.models import LABELLED, TAGGED, TREES, write_random
from tests.inference.test_predict_command import jsonl, predict, written

pytestmark = pytest.mark.filterwarnings("ignore:No task predicts", "ignore:Texts longer")

GOLD = """# newdoc id = d1
# sent_id = s1
# text = Il va au port.
1 Il il PRON CL Person=3 2 nsubj 2:nsubj _
2 va aller VERB V _ 0 root 0:root Gloss=goes
2.1 va aller VERB V _ _ _ 2:conj CopyOf=2
3-4 au _ _ _ _ _ _ _ _
3 à à ADP P _ 5 case 5:case _
4 le le DET D _ 5 det 5:det _
5 port port NOUN N _ 2 obl 2:obl SpaceAfter=No
6 . . PUNCT S _ 2 punct 2:punct _

"""
GOLD = "".join(line if line[0] == "#" else line.replace(" ", "\t") for line in GOLD.splitlines(keepends=True))
WORDS = ["Il", "va", "à", "le", "port", "."]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conllu")
    gold = written(folder / "gold.conllu", GOLD)
    parts = {
        "tree": (readers.DependencyReader(TREES), heads.Dependency()),
        "pos": (readers.SequenceLabelReader(gold), heads.SequenceLabel()),
        "fine": (readers.SequenceLabelReader(gold, label="xpos"), heads.SequenceLabel()),
        "slots": (readers.SequenceLabelReader(TAGGED), heads.SequenceLabel()),
        "intent": (readers.ClassifyReader(LABELLED), heads.Classify()),
    }
    return write_random(folder / "run", parts)


def scores(gold, predicted):
    files = (udeval.load_conllu(io.StringIO(path.read_text("utf-8")), path.name, {}) for path in (gold, predicted))
    return {name: score.f1 for name, score in udeval.evaluate(*files).items()}


def faults(path):
    """What the validator finds wrong with the format and the tree."""
    found = io.StringIO()
    Validator(level=2, output=found).validate_files([str(path)])
    return found.getvalue()


def lines(path):
    return [line.split("\t") for line in path.read_text("utf-8").split("\n")]


def test_only_the_predicted_fields_change_and_the_others_are_named(run, tmp_path):
    gold, out = written(tmp_path / "gold.conllu", GOLD), tmp_path / "out.conllu"
    with pytest.warns(mh.MultiheadWarning, match="No task predicts LEMMA, FEATS, DEPS, so .* input's own"):
        predict(run, gold, "-o", out, "--tasks", "tree,pos,fine")
    answer, right = mh.load(run).predict({"words": WORDS}), lines(gold)
    for at, node in enumerate(node for node in right if node[0].isdecimal()):
        node[3:5] = answer["pos"]["tags"][at], answer["fine"]["tags"][at]
        node[6:8] = str(answer["tree"]["heads"][at]), answer["tree"]["relations"][at]
    assert lines(out) == right != lines(gold)
    assert scores(gold, out)["Words"] == 1


def test_other_answers_are_added_once_however_often_a_file_is_predicted(run, tmp_path):
    predict(run, written(tmp_path / "gold.conllu", GOLD), "-o", tmp_path / "a.conllu", "--tasks", "slots,intent")
    predict(run, tmp_path / "a.conllu", "-o", tmp_path / "b.conllu", "--tasks", "slots,intent")
    assert lines(tmp_path / "a.conllu") == lines(tmp_path / "b.conllu")
    tag = mh.load(run).predict({"words": WORDS})["slots"]["tags"][4]
    assert f"\t2:obl\tSpaceAfter=No|slots.tags={tag}\n" in (tmp_path / "b.conllu").read_text("utf-8")


@pytest.mark.slow
def test_the_official_scorer_agrees_with_evaluate_on_a_treebank(run, data, tmp_path):
    sentences = (data / "ud-ewt/en_ewt-ud-dev.conllu").read_text("utf-8").split("\n\n")
    special = [one for one in sentences if ".1\t" in one or "\n1-2\t" in one]
    gold = written(tmp_path / "gold.conllu", "\n\n".join(sentences[:100] + special) + "\n\n")
    predict(run, gold, "-o", tmp_path / "out.conllu", "--tasks", "tree,pos")
    official = scores(gold, tmp_path / "out.conllu")
    with pytest.warns(mh.MultiheadWarning, match="training lacks"):
        own = mh.load(run).evaluate({"tree": gold, "pos": gold})
    assert official["Tokens"] == official["Words"] == official["Sentences"] == 1
    assert (official["UAS"], official["UPOS"]) == pytest.approx((own["tree"]["uas"], own["pos"]["accuracy"]))


def test_raw_text_is_spelt_by_its_forms_and_space_after(run, tmp_path):
    rng, parts = random.Random(0), ["go", "oslo", "?", ",", "北京", "(a)", "🙂", " ", " ", "  ", "\t", "\n", "\u200b"]
    texts = ["Rain, or  not?", *("a" + "".join(rng.choices(parts, k=8)) for _ in range(40))]
    source = written(tmp_path / "a.jsonl", jsonl({"id": f"s{at}", "text": text} for at, text in enumerate(texts)))
    predict(run, source, "-o", tmp_path / "out.conllu", "--tasks", "tree,pos")
    assert faults(tmp_path / "out.conllu") == ""
    first = lines(tmp_path / "out.conllu")[:7]
    assert [line[-1] for line in first] == ["# sent_id = s0", "# text = Rain, or  not?", "SpaceAfter=No", "_", "_",
                                            "SpaceAfter=No", "_"]  # fmt: skip


def test_an_input_with_no_words_is_left_out_of_conllu_and_counted(run, tmp_path):
    out = tmp_path / "out.conllu"
    with pytest.warns(mh.MultiheadWarning, match="no words were left out.*line 2"):
        predict(run, written(tmp_path / "a.txt", "go on\n\nstop\n"), "-o", out, "--tasks", "tree")
    assert scores(out, out)["Sentences"] == 1


@pytest.mark.parametrize(("name", "width"), [("out.conll", 3), ("out.conllu", 10)])
def test_a_break_in_a_word_a_label_or_a_name_stays_in_its_field(tmp_path, name, width):
    tagged = [{"words": ["a", "b"], "tags": ["x\n1\ty|z", "x\t\u2028y|z"]}]
    parts = {
        "xpos": (readers.SequenceLabelReader(tagged), heads.SequenceLabel()),
        "a|b=\n\n1\tc": (readers.SequenceLabelReader(tagged), heads.SequenceLabel()),
        "d\n\n1\te": (readers.ClassifyReader([{"text": "a", "label": f"p\n{n}"} for n in "12"]), heads.Classify()),
    }
    source = written(tmp_path / "a.jsonl", json.dumps({"id": "i\n1", "words": ["a\nb", "c\td", "\r", ""]}))
    with pytest.warns(mh.MultiheadWarning, match="cannot hold"):
        predict(write_random(tmp_path / "run", parts), source, "-o", tmp_path / name)
    *found, last = (tmp_path / name).read_text("utf-8").splitlines()
    words = [line.split("\t") for line in found if not line.startswith("# ")]
    assert (last, list(map(len, words))) == ("", [width] * 4)
    if width == 10:
        assert [word[1] for word in words] == ["a b", "c d", "_", "_"]
        assert words[0][4] in ("x_1_y|z", "x_y|z")
        assert words[0][9] in (r"a_b___1_c.tags=x 1 y\pz", r"a_b___1_c.tags=x y\pz")


def test_a_table_with_a_row_for_each_word_is_answered_by_the_sentence(run, tmp_path):
    source = written(tmp_path / "a.csv", "sentence_id,word\n7,go\n7,to\n7,oslo\n8,stop\n")
    right = mh.load(run).predict([{"id": "7", "words": ["go", "to", "oslo"]}, {"id": "8", "words": ["stop"]}])
    assert predict(run, source) == right
