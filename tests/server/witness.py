"""A task of a user's own that lets a test see each pass, hold it up, and break it."""

import json
import os
import time
import warnings
from pathlib import Path

import multihead as mh
from multihead import heads, readers


@mh.register_decoder("witness")
class WitnessDecoder(mh.Decoder):
    def decode(self, scores, batch, *, top_k=None):
        texts = [example.inputs["text"] for example in batch.examples]
        if folder := os.environ.get("WITNESS_FOLDER"):
            with Path(folder, "passes.jsonl").open("a") as passes:
                passes.write(json.dumps(texts) + "\n")
            while Path(folder, "hold").exists() and "hold" in texts:
                time.sleep(0.005)
        for text in texts:
            if text == "crash":
                raise ZeroDivisionError("a fault in the plugin")
            if text.startswith("warn"):
                warnings.warn(f"The plugin dislikes {text}", stacklevel=1)
        return [{"echo": float("nan") if text == "nan" else text} for text in texts]


@mh.register_head("witness")
class Witness(heads.Classify):
    decoder = "witness"


@mh.register_reader("witness")
class WitnessReader(readers.ClassifyReader):
    pass
