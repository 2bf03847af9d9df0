"""The processor that the kernels are compiled for: this one, unless numba's own variables name another."""

import numba
from llvmlite import binding


def name() -> str:
    """LLVM's name for it."""
    return numba.config.CPU_NAME or binding.get_host_cpu_name()


def features() -> str:
    """Its instruction sets, in LLVM's notation."""
    if numba.config.CPU_FEATURES is not None:
        return numba.config.CPU_FEATURES
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:
        return ""


def has(*instruction_sets: str) -> bool:
    return {f"+{each}" for each in instruction_sets} <= set(features().split(","))
