"""From text to tokens: tokenizers, word alignment, windows and tag schemes."""
