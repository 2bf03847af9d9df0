"""Which device a process computes on, and what to say when that goes wrong."""

import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata

from multihead.core.errors import ConfigError, listing, warn
from multihead.core.machine import Launch
from multihead.engine import paddle

_GPU_INSTALL = (
    "install paddlepaddle-gpu 3.3 or later from Paddle's own index (https://www.paddlepaddle.org.cn/en/install)"
)
# Paddle raises its allocators' failures under several types.
_NO_MEMORY = ("Out of memory error", "Fail to alloc memory", "ResourceExhaustedError")


def gpu_count() -> int:
    return int(paddle.device.cuda.device_count()) if paddle.is_compiled_with_cuda() else 0


def gpu_in_use() -> int | None:
    kind, _, number = paddle.get_device().partition(":")
    return int(number) if kind == "gpu" else None


def select(wanted: str | Sequence[int]) -> None:
    """Sets Paddle's device to "cpu", or to this rank's GPU among those listed. "auto" keeps Paddle's choice."""
    if wanted != "auto":
        paddle.set_device(
            wanted if isinstance(wanted, str) else f"gpu:{gpu_for_rank(wanted, Launch.from_environ(), gpu_count())}"
        )


def gpu_for_rank(wanted: Sequence[int], launch: Launch, count: int) -> int:
    if missing := [number for number in wanted if number >= count]:
        remedy = "Choose among those, or start fewer processes." if count else "Run `multihead doctor` to see why."
        raise ConfigError(
            f"There is no GPU {listing(missing)}: Paddle sees {count}, numbered from 0. {remedy} Or set `devices: cpu`."
        )
    if launch.local_size > len(wanted):
        raise ConfigError(f"{launch.local_size} processes need a GPU each, but devices has {len(wanted)}. Start fewer.")
    if launch.local_size < len(wanted):
        warn(f"Only {launch.local_size} of the {len(wanted)} devices will work: each needs a process, as by --nproc.")
    return wanted[launch.local_rank]


def move_to_device(layers: Iterable[paddle.nn.Layer]) -> None:
    """Moves layers that were built before the device was chosen."""
    for layer in layers:
        places = (weight.place for weight in layer.parameters())
        if any((place.gpu_device_id() if place.is_gpu_place() else None) != gpu_in_use() for place in places):
            layer.to(device=paddle.get_device())


def to_floats(values: Sequence[paddle.Tensor | float]) -> list[float]:
    """Reads several scalars back from the device, with a single wait."""
    tensors = [value.detach().astype("float32").reshape([]) for value in values if isinstance(value, paddle.Tensor)]
    numbers = iter(paddle.stack(tensors).tolist() if tensors else ())
    return [next(numbers) if isinstance(value, paddle.Tensor) else float(value) for value in values]


def synchronize() -> None:
    if gpu_in_use() is not None:
        paddle.device.synchronize()


def peak_gpu_memory_mb() -> float | None:
    return None if gpu_in_use() is None else paddle.device.cuda.max_memory_allocated() / 2**20


@contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    """Turns an allocator's failure into an error that names the device and the remedy."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError, SystemError) as error:
        if not (isinstance(error, MemoryError) or any(words in str(error) for words in _NO_MEMORY)):
            raise
        raise ConfigError(f"Out of memory on the device {paddle.get_device()}. {remedy}") from None


def installation_problems() -> list[str]:
    """What keeps Paddle from the machine's GPUs, each with its remedy."""
    builds = [name for name in ("paddlepaddle", "paddlepaddle-gpu") if any(metadata.distributions(name=name))]
    if len(builds) > 1:
        return [
            "Both paddlepaddle and paddlepaddle-gpu are installed, and each overwrites the other's files. "
            f"Uninstall both, then {_GPU_INSTALL}."
        ]
    if gpu_count() or not (names := _driver_gpus()):
        return []
    if paddle.is_compiled_with_cuda():
        return [f"Paddle cannot use the {names[0]}. Check CUDA_VISIBLE_DEVICES, and that its CUDA suits the driver."]
    return [f"This machine has a GPU ({names[0]}), but Paddle is a CPU build. Uninstall it, then {_GPU_INSTALL}."]


def _driver_gpus() -> list[str]:
    if (tool := shutil.which("nvidia-smi")) is None:
        return []
    try:
        asked = [tool, "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.run(asked, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
