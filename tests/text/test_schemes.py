import itertools

import pytest

from multihead.text.schemes import Scheme

TWO_PEOPLE_AND_A_PLACE = {
    "BIO": "B-PER I-PER I-PER B-PER O B-LOC",
    "IOB1": "I-PER I-PER I-PER B-PER O I-LOC",
    "IOE": "I-PER I-PER E-PER E-PER O E-LOC",
    "BIOES": "B-PER I-PER E-PER S-PER O S-LOC",
    "BMES": "B-PER M-PER E-PER S-PER O S-LOC",
    "BILOU": "B-PER I-PER L-PER U-PER O U-LOC",
}


def scheme_of(tags):
    return Scheme.from_facts(Scheme.detect(sorted(set(tags)), [tags]).to_facts())


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        *TWO_PEOPLE_AND_A_PLACE.items(),
        ("BIO", "PER-B PER-I PER-I PER-B O LOC-B"),
        ("BIO", "B_PER I_PER I_PER B_PER O B_LOC"),
    ],
)
def test_each_scheme_is_detected_and_gives_the_same_spans(name, tags):
    scheme = scheme_of(tags.split())
    assert scheme.name == name
    assert scheme.spans(tags.split()) == [(0, 3, "PER"), (3, 4, "PER"), (5, 6, "LOC")]


@pytest.mark.parametrize("tags", ["B I B O", "B E S O"])
def test_bare_tags_make_spans(tags):
    assert scheme_of(tags.split()).spans(tags.split()) == [(0, 2, "span"), (2, 3, "span")]


@pytest.mark.parametrize("tags", ["VERB INTJ SYM", "S M L", "N B I V", "B-B NN VB", "NN-S VB-S"])
def test_plain_tags_keep_every_letter(tags):
    scheme = scheme_of(tags.split())
    assert scheme.plain
    assert [span.label for span in scheme.spans(tags.split())] == tags.split()


def test_a_list_of_labels_alone_gives_a_scheme_whatever_fillers_it_has():
    assert Scheme.detect(["PAD", "UNK", "O", "B-x", "I-x"]).name == "BIO"
    assert Scheme.detect(["O", "I-x", "B-y", "I-y"]).name == "IOB1"


def written(spans, size, name):
    tags = ["O"] * size
    for start, end, label in spans:
        roles = ["I"] * (end - start)
        if name in ("BIO", "BIOES") or (name == "IOB1" and start and tags[start - 1].endswith(label)):
            roles[0] = "B"
        if name in ("BIOES", "IOE"):
            roles[-1] = "S" if roles[-1] == "B" else "E"
        tags[start:end] = [f"{role}-{label}" for role in roles]
    return tags


@pytest.mark.parametrize(("name", "roles"), [("BIO", "BI"), ("IOB1", "BI"), ("IOE", "IE"), ("BIOES", "BIES")])
def test_a_sequence_is_allowed_just_when_it_is_how_the_scheme_writes_its_spans(name, roles):
    labels = ["O", *(f"{role}-{label}" for role in roles for label in "xy")]
    scheme, edge = Scheme(name), len(labels)
    allowed = scheme.allowed(labels)
    for path in itertools.product(range(edge), repeat=4):
        tags = [labels[tag] for tag in path]
        assert allowed[(edge, *path), (*path, edge)].all() == (written(scheme.spans(tags), 4, name) == tags), tags
