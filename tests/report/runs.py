"""A small run with every kind of task, whose texts, labels and names try to be markup."""

import multihead as mh
from multihead import backbones, heads, readers

HOSTILE = "</style></svg></pre><script>alert(1)</script><img src=x onerror=alert(2)>\"'&amp;\u202e"
LABEL = '"><iframe onload=alert(3)>'
NAME = "<video onplay='x'>"


def data():
    """Each task's reader class, head class and rows."""
    texts = [f"the {word} crossed the road at {at} {HOSTILE * (at == 0)}" for at in range(4) for word in ("cat", "bus")]
    words = ["Ann", "<marquee>", "flew", "to", "Oslo", "北京"]
    tags = ["B-who", "O", "O", "O", f"B-{LABEL}", f"I-{LABEL}"]
    tree = {"heads": [3, 3, 0, 5, 3, 5], "relations": ["nsubj", "punct", "root", "case", "obl", "flat"]}
    context = "Nothing happened for a long time. " * 12 + f"Then Ann flew to Oslo. {HOSTILE}"
    answers = [{"text": "Ann", "answer_start": context.index("Ann")}]
    many = [{"text": f"thing {at}", "label": f"label_{at}"} for at in range(120)]
    return {
        NAME: (
            "Classify",
            [{"text": t, "label": (LABEL, "b")[at // 4]} for at, t in enumerate(texts)]
            + [{"text": texts[0], "label": "b"}],
        ),
        "many": ("Classify", many),
        "topics": ("MultiLabel", [{"text": t, "label": [LABEL, "abcdefgh"[at]]} for at, t in enumerate(texts)]),
        "stars": ("Regression", [{"text": t, "label": at / 2} for at, t in enumerate(texts)]),
        "search": ("Match", [{"text": "a cat", "text_b": texts[at // 2], "label": at % 2} for at in range(8)]),
        "slots": ("SequenceLabel", [{"words": words * times, "tags": tags * times} for times in (1, 2, 15)]),
        "parse": ("Dependency", [{"words": words, **tree}]),
        "ask": ("MRC", [{"question": "Who flew?", "context": context, "answers": answers}]),
        "fill": ("MaskLM", [{"text": t} for t in texts]),
    }


def train(backbone, output, defaults=1):
    encoder, tasks = backbones.load(backbone), data()
    own = {name: getattr(readers, f"{kind}Reader")(rows) for name, (kind, rows) in tasks.items()}
    trainers = [mh.Trainer(name, encoder, getattr(heads, kind)()) for name, (kind, _) in tasks.items()]
    trainer = mh.MultiHeadTrainer(trainers, batch_size=5, progress=False, fused=False, optimizer={"lr": 1e-6})
    trainer.defaults = defaults  # with the first, heads are random, and make mistakes in every task
    trainer.fit_readers_with_mixratio(own, num_epochs=2)
    return trainer.train(output, dev=own | {"stars": {"near": own["stars"], "<b>far": own["stars"]}})
