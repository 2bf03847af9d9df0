"""`multihead doctor`."""

import platform
from importlib import metadata
from typing import Any

import typer

from multihead import __version__
from multihead.cli.arguments import AsJson, print_json

_PACKAGES = ("numpy", "numba", "tokenizers", "huggingface_hub")
_CARD_REMEDY = "Install the build of Paddle, or of its plug-in, that suits the card. Or set `devices: cpu`."


def doctor(as_json: AsJson = False) -> None:
    """Show the device, the threads and the fast path in use, and check them against the reference on the CPU."""
    from multihead.engine import device_ops, devices, paddle, selection, setup
    from multihead.engine.device_backend import DeviceBackend
    from multihead.engine.trial import trial_step

    precision = selection.Precision.resolve()
    backend, problems, gaps = precision.backend(), devices.installation_problems(), None
    tolerance = selection.TOLERANCE if precision.name == "fp32" else device_ops.HALF_TOLERANCE
    if devices.on_card():
        try:
            gaps = trial_step(precision, backend)
        except Exception as error:  # A missing kernel or library fails in ways of its own.
            cause = " ".join(str(error).split())
            problems.append(f"A step of training fails on {paddle.get_device()} ({cause:.400}). {_CARD_REMEDY}")
    elif backend.name != "reference":
        gaps = selection.agreement(backend)
    if gaps and not all(gap <= tolerance for gap in gaps.values()):
        problems.append(
            f"A step of training on {paddle.get_device()} disagrees with one on the CPU. {_CARD_REMEDY}"
            if devices.on_card()
            else f"The {backend.name} path disagrees with the reference. Set MULTIHEAD_FUSED=0."
        )
    versions = {"multihead": __version__, "python": platform.python_version(), "paddle": paddle.__version__}
    found: dict[str, Any] = {
        "versions": versions | {name: _version(name) for name in _PACKAGES},
        "device": paddle.get_device(),
        "gpus": devices.card_models(),
        "precision": precision.name,
        "threads": setup.threads(),
        "setup": setup.report(),
        "path": backend.name,
        "reason": backend.reason,
        "fused_ops": backend.fused.verdicts if isinstance(backend, DeviceBackend) else {},
        "agreement": gaps,
        "problems": problems,
    }
    if as_json:
        print_json(found)
    else:
        _show(found, tolerance)
    if problems:
        raise typer.Exit(1)


def _show(found: dict[str, Any], tolerance: float) -> None:
    print("versions:   " + ", ".join(f"{name} {version}" for name, version in found["versions"].items()))
    print(f"device:     {found['device']}, training in {found['precision']}")
    print(f"GPUs:       {', '.join(found['gpus']) or 'none that Paddle can use'}\nthreads:    {found['threads']}")
    applied = (f"{name}: {'left alone' if value is None else value}" for name, value in found["setup"].items())
    print("CPU set-up: " + "\n            ".join(line for line in applied if not line.startswith("threads:")))
    print(f"path:       {found['path']}, because {found['reason']}")
    for name, verdict in found["fused_ops"].items():
        print(f"fused op:   {name} {verdict}")
    if gaps := found["agreement"]:
        differences = ", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items())
        print(f"agreement:  the largest differences from the reference are {differences} (limit {tolerance:.0e})")
    for problem in found["problems"]:
        print(f"problem:    {problem}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
