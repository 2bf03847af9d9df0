"""What pyproject.toml cannot say: the folder mapping, and the choice between Paddle's two builds."""

import os
import site
import sysconfig
from importlib import metadata

from setuptools import find_packages, setup

FOLDERS = {"multihead": "multihead"} | {f"multihead.{part}": part for part in ("readers", "backbones", "heads")}


def tree(folder: str, package: str) -> list[str]:
    """The package that a folder installs as, and every package below it."""
    return [package, *(f"{package}.{name}" for name in find_packages(folder))]


def paddle_build() -> str:
    """The two builds write the same files, so an environment that has the one for GPUs must keep it.

    pip hides the environment's packages from a build, but runs it with the environment's own Python.
    """
    places = [sysconfig.get_path("platlib"), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    has_gpu_build = any(metadata.distributions(name="paddlepaddle-gpu", path=places))
    return "paddlepaddle-gpu" if has_gpu_build or os.environ.get("MULTIHEAD_GPU") == "1" else "paddlepaddle"


setup(
    packages=sorted({name for package, folder in FOLDERS.items() for name in tree(folder, package)}),
    package_dir=FOLDERS,
    package_data={"": ["py.typed", "*.jsonl", "*.tsv", "*.yaml", "*.md", "*.html", "*.css", "*.js"]},
    install_requires=[
        f"{paddle_build()}>=3.3.1,<3.4",  # the engine calls private parts of it
        "filelock>=3.12",
        "huggingface_hub>=0.30",
        "numba>=0.61",
        "numpy>=2.1",
        "prometheus-client>=0.20",
        "protobuf>=4.21",
        "pydantic>=2.7",
        "pyyaml>=6",
        "regex>=2023.6.3",
        "rich>=13",
        "safetensors>=0.4",
        "scipy>=1.13",
        "sentencepiece>=0.2",
        "tokenizers>=0.20,<0.24",
        "typer>=0.12",
    ],
)
