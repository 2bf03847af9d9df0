import pytest

import multihead as mh
from multihead import backbones, heads, readers

ROWS = [
    {"words": words.split(), "tags": tags.split()}
    for words, tags in [
        ("fly to st. louis ?", "O O B-city I-city O"),
        ("call Ann Lee at 7:30", "O B-name I-name O B-time"),
        ("我 在 北 京", "O O B-city I-city"),
        ("snowboarding \u200b in Oslo", "O B-time O B-city"),
        ("we could , if all goes well , meet Bo in the old part of Rome", "O O O O O O O O O B-name O O O O O B-city"),
    ]
]


@pytest.mark.slow
@pytest.mark.parametrize("crf", [False, True])
def test_a_tagger_overfits_a_few_rows_and_survives_save_and_load(tiny, tmp_path, crf):
    tagger = mh.Trainer("slots", backbones.load(tiny), heads.SequenceLabel(crf=crf))
    trainer = mh.MultiHeadTrainer([tagger], batch_size=6, optimizer=mh.AdamW(lr=1e-3))
    reader = readers.SequenceLabelReader([*ROWS, {"words": ["untagged"], "tags": []}], max_len=12)
    trainer.fit_readers_with_mixratio([reader], num_epochs=40)
    trainer.train(tmp_path / "run")

    model = mh.load(tmp_path / "run")
    assert model.evaluate({"slots": readers.SequenceLabelReader(ROWS)})["slots"]["f1"] == 1
    inputs = ["Fly to  St. Louis?", "", "我在北京", {"words": ROWS[4]["words"]}]
    found = model.predict(inputs)
    assert found == trainer.predictor().predict(inputs)
    spans = [[span["text"] for span in answer["slots"]["spans"]] for answer in found]
    assert spans == [["St. Louis"], [], ["北京"], ["Bo", "Rome"]]
