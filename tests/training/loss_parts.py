"""Heads whose losses are more than one sum and one count. The ranks of a launch import this as a plugin."""

import multihead as mh
from multihead import heads
from multihead.engine import paddle


@mh.register_head("two_terms")
class TwoTerms(heads.Classify):
    """Also keeps the logits of the examples with the first label small. Only those count for that term."""

    def loss(self, scores, inputs):
        chosen = (inputs["label_ids"] == 0).astype("float32")
        size = ((scores["logits"] ** 2).sum(axis=1) * chosen).sum()
        return {"labels": super().loss(scores, inputs), "size": (size, chosen.sum())}


@mh.register_head("summed_by_hand")
class SummedByHand(TwoTerms):
    """The same loss as one term, which is right only for a batch that is not divided."""

    couples_examples = True

    def loss(self, scores, inputs):
        terms = super().loss(scores, inputs).values()
        return paddle.add_n([total / count.clip(min=1) for total, count in terms]), 1
