"""Tells from a sample of a part's weights whether it has been trained since it was first fitted."""

import zlib

from multihead.backbones.adapters import factor_names, has_learned
from multihead.backbones.base import Backbone
from multihead.backbones.branch import Branch
from multihead.heads.base import Head

Part = Backbone | Head | Branch


# A digest reads this many numbers of each weight.
_SAMPLE = 256


def is_untrained(head: Head) -> bool:
    """Whether a head and its private layers have learned nothing, be it that they are yet to be built."""
    if head.attachment is None:
        return True
    return not any(was_trained(part) for part in (head, head.attachment.branch) if part is not None)


def backbone_fingerprint(backbone: Backbone) -> str:
    """Names the vocabulary, and the weights that the backbone had when it was first fitted."""
    tokens = backbone.tokenizer.tokens(range(backbone.tokenizer.vocab_size))
    return f"weights {_first_digest(backbone):08x}, vocabulary {zlib.crc32(ascii(tokens).encode()):08x}"


def was_trained(part: Part) -> bool:
    """Whether the weights have changed since the part was first fitted."""
    return has_learned(part) or _first_digest(part) != weights_digest(part)


def _first_digest(part: Part) -> int:
    if part.first_digest is None:
        part.first_digest = weights_digest(part)
    return part.first_digest


def weights_digest(part: Part) -> int:
    total, factors = 0, factor_names(part)
    for name, weight in sorted(part.named_parameters(), key=lambda named: named[0]):
        if name not in factors:
            # Flattening copies, so the rows that are not needed go first.
            rows = weight.detach()[:_SAMPLE] if weight.ndim > 1 else weight.detach()
            total = zlib.crc32(rows.reshape([-1])[:_SAMPLE].numpy().tobytes(), total)
    return total
