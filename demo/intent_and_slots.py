"""What snips.yaml does, through the Python interface.

Usage: python demo/intent_and_slots.py DATA [OUTPUT] [BACKBONE]
DATA holds train/, dev/ and test/, each with seq.in, seq.out and label.
"""

import sys
from pathlib import Path

import multihead as mh
from multihead import backbones, heads, readers


def split(folder: Path) -> dict[str, object]:
    return {"intent": readers.ClassifyReader(folder), "slots": readers.SequenceLabelReader(folder)}


def main(data: str, output: str = "runs/nlu", backbone: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
    encoder = backbones.load(backbone)
    intent = mh.Trainer("intent", encoder, heads.Classify())
    slots = mh.Trainer("slots", encoder, heads.SequenceLabel())

    trainer = mh.MultiHeadTrainer([intent, slots], batch_size=32, seed=0)
    trainer.fit_readers_with_mixratio(split(Path(data, "train")), sampling_reference="intent", num_epochs=3)
    trainer.train(output, dev=split(Path(data, "dev")))

    model = mh.load(output)
    print(model.evaluate(split(Path(data, "test"))))
    print(model.predict(["book a table for two in oslo"]))


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
