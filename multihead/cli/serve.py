"""`multihead serve`."""

import os
import re
from importlib.util import find_spec
from typing import Annotated

import typer

from multihead.cli.arguments import Checkpoint, Plugins, Run
from multihead.core.errors import ConfigError, missing_extra
from multihead.server import Limits


def serve(
    run: Run,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address; 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    max_body_bytes: Annotated[int, typer.Option(min=1, help="A larger body gets 413.")] = Limits.max_body_bytes,
    max_inputs: Annotated[int, typer.Option(min=1, help="More inputs at once get 422.")] = Limits.max_inputs,
    max_characters: Annotated[int, typer.Option(min=1, help="A longer input gets 422.")] = Limits.max_characters,
    max_top_k: Annotated[int, typer.Option(min=1, help="A larger top_k gets 422.")] = Limits.max_top_k,
    max_response_bytes: Annotated[
        int, typer.Option(min=1, help="A larger answer gets 422.")
    ] = Limits.max_response_bytes,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests past this many get 503.")] = Limits.max_queue,
    batch_size: Annotated[int, typer.Option(min=1, help="The most inputs in one pass.")] = Limits.batch_size,
    checkpoint: Checkpoint = None,
    plugins: Plugins = None,
    max_stall_seconds: Annotated[
        float, typer.Option(min=0.1, help="A client that takes longer to send or to read is cut off.")
    ] = Limits.max_stall_seconds,
    max_stalled: Annotated[
        int, typer.Option(min=1, help="Past this many idle or slow connections, the oldest are cut off.")
    ] = Limits.max_stalled,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Answer only requests that have it. Or set MULTIHEAD_API_KEY.")
    ] = None,
    model_version: Annotated[str | None, typer.Option(help="For /health, in place of the model's digest.")] = None,
) -> None:
    """Answer over HTTP, with a page to try the model on."""
    # A variable that a script failed to fill must not leave the server open.
    api_key = os.environ.get("MULTIHEAD_API_KEY") if api_key is None else api_key
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise ConfigError("The API key is empty, or has blanks or letters outside ASCII. Choose another, or give none.")
    for package in ("fastapi", "uvicorn"):
        if find_spec(package) is None:
            raise missing_extra("`multihead serve`", package, "serve")

    from multihead.inference.loading import load_model
    from multihead.server import running

    limits = Limits(
        max_body_bytes=max_body_bytes,
        max_inputs=max_inputs,
        max_characters=max_characters,
        max_top_k=max_top_k,
        max_response_bytes=max_response_bytes,
        max_queue=max_queue,
        batch_size=batch_size,
        max_stall_seconds=max_stall_seconds,
        max_stalled=max_stalled,
    )
    # The port comes first, so that nobody waits for a model to load only to hear that it is taken.
    with running.listen(host, port) as listener:
        model = load_model(run, checkpoint=checkpoint, plugins=plugins or ())
        running.serve(model, listener, limits, version=model_version or model.version, api_key=api_key)
