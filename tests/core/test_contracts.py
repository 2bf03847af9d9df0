import random
from dataclasses import replace

import numpy as np
import pytest

import multihead as mh
from multihead import backbones, heads, readers
from multihead.core.batch import Batch, Framed, TaskBatch, Tokens
from multihead.core.registry import HEADS, READERS
from tests.micro import reviews


def fit(micro, head, reader, encoder=None):
    mh.Trainer("mood", encoder or backbones.load(micro), head).fit_reader(reader)


def test_one_error_lists_the_mismatches_of_all_three_checks_before_any_data_is_read(micro):
    class Greedy(heads.Head):
        inputs_attrs = {
            "reader": {"label_ids": mh.Spec("float32", ("sequences",), target=True)},
            "backbone": {"attention": mh.Spec("float32", ("tokens", "tokens"))},
        }

    encoder = backbones.load(micro)
    encoder.inputs_attr = {**encoder.inputs_attr, "boxes": mh.Spec("int64", ("tokens", 4))}
    with pytest.raises(mh.SpecError) as error:
        fit(micro, Greedy(), readers.ClassifyReader("no such file"), encoder)
    first, second, third = (line for line in str(error.value).splitlines() if line.startswith("  - "))
    assert "backbone Bert needs 'boxes' as int64[tokens, 4]" in first and "ClassifyReader" in first
    assert "Greedy needs 'label_ids' as float32[sequences]" in second and "gives it as int64[sequences]" in second
    assert "Greedy needs 'attention'" in third and "backbone Bert" in third


@pytest.mark.parametrize("head", HEADS.names()[:8])
def test_a_built_in_head_fits_the_reader_of_its_kind_and_no_other(micro, head):
    encoder, fitting = backbones.load(micro), []
    for reader in READERS.names()[:8]:
        try:
            mh.check_io("task", READERS.get(reader)(), encoder, HEADS.get(head)())
            fitting.append(reader)
        except mh.SpecError:
            pass
    assert fitting == [head]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ids: {"label_ids": ids.astype("int32")}, r"'label_ids' is int32\[8\]; it should be int64\[sequences\]"),
        (lambda ids: {"label_ids": ids[:, None]}, r"is int64\[8, 1\]"),
        (lambda ids: {"label_ids": ids[1:]}, "has 7 along the axis 'sequences', where offsets has 8"),
        (lambda ids: {}, "'label_ids' is missing"),
    ],
)
def test_real_batches_are_held_to_the_specs(micro, spoil, message):
    class Careless(readers.ClassifyReader):
        def collate(self, examples, mode, seeds):
            batch = super().collate(examples, mode, seeds)
            return replace(batch, fields=spoil(batch.fields["label_ids"]))

    with pytest.raises(mh.SpecError, match=message):
        fit(micro, heads.Classify(), Careless(reviews(8)))


def test_an_unknown_name_gets_the_nearest_and_a_taken_one_is_refused():
    with pytest.raises(mh.ConfigError, match=r"Did you mean 'sequence_label'\? Choose from: classify"):
        HEADS.get("sequence_labels")
    with pytest.raises(mh.ConfigError, match="taken"):
        mh.register_head("classify")(type("Mine", (heads.Head,), {}))
    with pytest.raises(mh.ConfigError, match="must subclass Head"):
        mh.register_head("mine")(dict)


def test_every_part_is_rebuilt_from_its_config():
    parts = [HEADS.get(name)(dropout="0.25") for name in HEADS.names()[:8]]
    parts += [READERS.get(name)("data.tsv", max_len=9) for name in READERS.names()[:8]] + [mh.AdamW(lr="5e-5")]
    for part in parts:
        assert type(part)(**part.get_config()).get_config() == part.get_config()
    assert parts[0].get_config()["dropout"] == 0.25 and parts[0].get_config()["layer"] == -1


def test_a_subclass_may_fix_an_option_of_its_base():
    class Steady(heads.Classify):
        def __init__(self, *, extra: int = 1, **options):
            super().__init__(dropout=0.0, **options)

    again = Steady(**Steady(extra=2, layer=1).get_config())
    assert (again.get_config()["extra"], again.layer, again.dropout.p) == (2, 1, 0.0)


def test_merging_batches_keeps_each_tasks_tokens_and_holds_shared_sequences_once():
    for seed in range(100):
        draw = random.Random(seed)
        pool = [Framed(np.arange(size) + 10 * size, np.zeros(size, np.int64)) for size in range(1, 8)]
        chosen = {name: draw.sample(range(7), draw.randint(1, 4)) for name in "abc"}
        tasks = {name: TaskBatch([], Tokens.pack([pool[row] for row in rows])) for name, rows in chosen.items()}
        batch = Batch.merge(tasks)
        assert len(batch.tokens.lengths) == len({row for rows in chosen.values() for row in rows})
        for name, task in tasks.items():
            picked = batch.tokens.token_ids[slice(None) if batch.picks[name] is None else batch.picks[name]]
            assert picked.tolist() == task.tokens.token_ids.tolist()


def test_a_malformed_label_does_not_stop_a_prediction():
    (example,) = readers.RegressionReader([{"text": "fine", "label": "n/a?"}]).read("predict")
    assert (example.inputs, example.target) == ({"text": "fine"}, None)


def test_an_accent_gives_one_label_however_it_is_encoded():
    reader = readers.ClassifyReader([{"text": "a", "label": label} for label in ("caf\u00e9", "cafe\u0301", "tea")])
    assert reader.learn(reader.read()).labels == ("caf\u00e9", "tea")
