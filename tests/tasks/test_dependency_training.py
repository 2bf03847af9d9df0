import pytest

import multihead as mh
from multihead import backbones, heads, readers

SENTENCES = [
    "Dogs/NOUN/2/nsubj bark/VERB/0/root ./PUNCT/2/punct",
    "Feed/VERB/0/root the/DET/3/det cat/NOUN/1/obj",
    "I/PRON/4/nsubj do/AUX/4/aux n't/PART/4/advmod know/VERB/0/root",
    "A/DET/2/det talk/NOUN/3/nsubj began/VERB/0/root late/ADV/3/advmod on/ADP/8/case very/ADV/7/advmod "
    "old/ADJ/8/amod snowboards/NOUN/2/nmod !/PUNCT/3/punct",
]


def conllu(sentence):
    rows = (word.split("/") for word in sentence.split())
    return "".join(f"{n}\t{w}\t_\t{tag}\t_\t_\t{head}\t{rel}\t_\t_\n" for n, (w, tag, head, rel) in enumerate(rows, 1))


@pytest.mark.slow
def test_a_parser_and_a_tagger_share_a_pass_overfit_and_survive_save_and_load(tiny, tmp_path):
    file = tmp_path / "trees.conllu"
    file.write_text("\n".join(map(conllu, SENTENCES)))
    encoder = backbones.load(tiny)
    tasks = [mh.Trainer("parse", encoder, heads.Dependency()), mh.Trainer("upos", encoder, heads.SequenceLabel())]
    trainer = mh.MultiHeadTrainer(tasks, batch_size=4, optimizer=mh.AdamW(lr=1e-3))
    data = {"parse": readers.DependencyReader(file, max_len=8), "upos": readers.SequenceLabelReader(file, max_len=8)}
    assert trainer.fit_readers_with_mixratio(data, num_epochs=40).total_steps == 40
    trainer.train(tmp_path / "run")

    model = mh.load(tmp_path / "run")
    scores = model.evaluate(data)
    assert (scores["parse"]["las"], scores["upos"]["accuracy"]) == (1, 1)
    found = model.predict(["Dogs bark.", ""])
    assert found == trainer.predictor().predict(["Dogs bark.", ""])
    assert [answer["parse"]["heads"] for answer in found] == [[2, 0, 2], []]
