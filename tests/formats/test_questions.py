"""The layouts of questions and answers, and the offsets that each of them gives."""

import gzip
import json
import random

import pandas
import pytest

from multihead.core.errors import DataError, MultiheadWarning
from multihead.readers import MRCReader
from tests.formats.reading import records, write

pytestmark = pytest.mark.filterwarnings("error::multihead.core.errors.MultiheadWarning")

ASKED = {"question": "Which boat is late?", "context": "One boat left. The other boat is late, said U.S. Lines."}
SECOND_BOAT = [[("boat", 25)]]
HEADER = {"header": {"dataset": "Harbours", "split": "dev"}}
SPANS = {"detected_answers": [{"text": "boat", "char_spans": [[25, 28], [4, 7]], "token_spans": [[6, 6], [1, 1]]}]}
FORMS = [
    {"answer": "boat", "answer_start": 25},
    {"Answer_Text": "boat", "Start": 25.0, "End": 29},
    {"Answer Text": "boat", "Answer Start": "25"},
    {"answers": ["boat"], "answer_starts": [25]},
    {"answers.text": ["boat"], "answers.answer_start": [25]},
    {"answers": [{"text": "boat", "start": 25, "end": 29}]},
    {"answers": {"text": ["boat"], "start_char": [25]}},
    {"answers": {"text": "boat", "answer_start": [25]}},
    {"answers": [{"text": "boat", "answer_start": 25}], "offset": 4},
    {"answers": ["boat"], **SPANS},
    {"answers": ["boat"], "detected_answers": {"text": ["boat"], "char_spans": [{"start": [25, 4], "end": [28, 7]}]}},
    SPANS,
]


def read(source, **options):
    examples = MRCReader(source, **options).read()
    return [example.target and [(answer.text, answer.start) for answer in example.target] for example in examples]


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def paragraph(context=ASKED["context"], **answers):
    return {"context": context, "qas": [{"qid": "q1", "question": ASKED["question"], **answers}]}


@pytest.mark.parametrize("form", FORMS, ids=lambda form: "+".join(form))
def test_an_offset_is_used_in_whichever_form_and_file_it_is_given(tmp_path, form):
    frame = pandas.DataFrame([ASKED | form])
    frame.to_parquet(tmp_path / "a.parquet")
    sources = [
        frame,
        tmp_path / "a.parquet",
        write(tmp_path, "a.csv", frame.to_csv()),
        write(tmp_path, "numpy.tsv", pandas.read_parquet(tmp_path / "a.parquet").to_csv(sep="\t")),
        write(tmp_path, "a.jsonl", lines(ASKED | form)),
        write(tmp_path, "mrqa.jsonl", lines(HEADER, paragraph(**form))),
        write(tmp_path, "squad.json", lines({"data": [{"paragraphs": [paragraph(**form)]}]})),
    ]
    assert [read(source) for source in sources] == [SECOND_BOAT] * len(sources)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.jsonl.gz", "a.txt"])
def test_the_header_of_mrqa_is_no_record_even_where_files_were_joined(tmp_path, name):
    content = lines(HEADER, paragraph(answers=["boat"], **SPANS)).encode() * 2
    path = write(tmp_path, name, gzip.compress(content) if name.endswith(".gz") else content)
    assert read(path) == SECOND_BOAT * 2
    assert [(example.id, example.inputs) for example in MRCReader(path).read("predict")] == [("q1", ASKED)] * 2


def test_a_header_that_a_reader_asks_for_is_a_record(tmp_path):
    path = write(tmp_path, "a.jsonl", lines(HEADER))
    assert records(path, names={"header"}) == [HEADER]
    with pytest.raises(DataError, match="has no examples"):
        read(path)


def test_mrqa_trains_on_its_span_and_accepts_all_its_spellings(tmp_path):
    detected = [{"text": "US lines", "char_spans": [[44, 53]]}]
    path = write(tmp_path, "a.jsonl", lines(paragraph(answers=["USL", "u.s. lines"], detected_answers=detected)))
    assert read(path) == [[("U.S. Lines", 44), ("USL", None)]]


def test_any_occurrence_of_a_word_can_be_the_answer(tmp_path):
    rng, rows, paragraphs = random.Random(0), [], []
    for _ in range(100):
        words = rng.choices(["a", "A", "ab", "北京", "🙂", '"', "1,5", "\r\n."], k=rng.randint(1, 12))
        at = rng.randrange(len(words))
        context, text = " ".join(words), words[at].strip()
        start = len(" ".join(words[: at + 1])) - len(text)
        rows.append({"question": "q", "context": context, "answer": text, "answer_start": start})
        spans = [{"text": text, "char_spans": [[start, start + len(text) - 1]]}]
        paragraphs.append(paragraph(context, answers=[text], detected_answers=spans))
    table = write(tmp_path, "a.csv", pandas.DataFrame(rows).to_csv(index=False))
    mrqa = write(tmp_path, "a.jsonl", lines(HEADER, *paragraphs))
    assert read(table) == read(mrqa) == [[(row["answer"], row["answer_start"])] for row in rows]


def test_an_answer_that_could_be_in_two_places_gets_a_warning_whose_option_settles_it(tmp_path):
    rows = [ASKED | {"answer": "boat", "from": 25}]
    with pytest.warns(MultiheadWarning, match="more than once.*`answer_start`"):
        assert read(rows) == [[("boat", 4)]]
    headless = write(tmp_path, "a.tsv", "\t".join(map(str, rows[0].values())))
    assert read(rows, answer_start="from") == SECOND_BOAT
    assert read(headless, question=0, context=1, answers=2, answer_start=3) == SECOND_BOAT


def test_chosen_answers_are_not_replaced_by_the_detected_ones():
    assert read([ASKED | SPANS | {"mine": "left"}], answers="mine") == [[("left", 9)]]


@pytest.mark.parametrize("start", ["soon", "1,234"])
def test_an_offset_that_is_no_whole_number_is_reported(start):
    with pytest.warns(MultiheadWarning, match="not a whole number.*record 1"):
        assert read([ASKED | {"answer": "left", "start": start}]) == [[("left", 9)]]


def test_an_offset_outweighs_the_case_of_its_answer():
    with pytest.warns(MultiheadWarning, match="moved"):
        assert read([{"question": "q", "context": "go, Go", "answer": "go", "answer_start": 4}]) == [[("Go", 4)]]


def test_an_empty_answer_at_minus_one_is_no_answer_and_one_with_no_offset_is_no_label(tmp_path):
    path = write(tmp_path, "a.csv", "question,context,answer,answer_start\nq,a b,b,\nq,a b,,-1\nq,a b,,\n")
    with pytest.warns(MultiheadWarning, match=r"adds nothing.* \(.*line 4\)"):
        assert read(path) == [[("b", 2)], [], None]
