"""`multihead doctor`."""

import platform
from importlib import metadata
from typing import Any

import typer

from multihead import __version__
from multihead.cli.arguments import AsJson, print_json

_PACKAGES = ("numpy", "numba", "tokenizers", "huggingface_hub")


def doctor(as_json: AsJson = False) -> None:
    """Show the device, the threads, the fast path in use, and its agreement with the reference."""
    from multihead.engine import devices, flash, paddle, selection, setup
    from multihead.engine.selection import Precision

    precision = Precision.resolve()
    backend, problems = precision.backend(), devices.installation_problems()
    if isinstance(backend, flash.FlashBackend):
        gaps, tolerance = backend.agreement() if backend.trusts(64) else None, flash.TOLERANCE
    else:
        gaps, tolerance = None if backend.name == "reference" else selection.agreement(backend), selection.TOLERANCE
    if gaps and not all(gap <= tolerance for gap in gaps.values()):
        problems.append(f"The {backend.name} path disagrees with the reference. Set MULTIHEAD_FUSED=0.")
    versions = {"multihead": __version__, "python": platform.python_version(), "paddle": paddle.__version__}
    found: dict[str, Any] = {
        "versions": versions | {name: _version(name) for name in _PACKAGES},
        "device": paddle.get_device(),
        "gpus": [paddle.device.cuda.get_device_name(number) for number in range(devices.gpu_count())],
        "precision": precision.name,
        "threads": setup.threads(),
        "setup": setup.report(),
        "path": backend.name,
        "reason": backend.reason,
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
