"""Every random choice takes its seed from what it is for, so none depends on those made before it."""

import hashlib


def derive(*parts: int | str) -> int:
    """A 63-bit seed that is the same for the same parts, in any process and on any machine."""
    text = "\0".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little") >> 1
