"""Which device a process computes on. Nothing else tells one kind of card from another.

A card is a CUDA GPU, an XPU, or a device of a Paddle plug-in, such as Ascend's.
"""

import contextlib
import shutil
import subprocess
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import metadata

from multihead.core.errors import ConfigError, listing, warn
from multihead.core.machine import Launch
from multihead.engine import paddle

_GPU_INSTALL = "install paddlepaddle-gpu 3.3.1 from Paddle's own index (https://www.paddlepaddle.org.cn/en/install)"
# Paddle raises its allocators' failures under several types. For a plug-in it names only the line that failed.
_NO_MEMORY = ("Out of memory error", "Fail to alloc memory", "ResourceExhaustedError", "custom_device.cc:387)")
_COLLECTIVES = {"cpu": "gloo", "gpu": "nccl", "xpu": "bkcl"}
# They order the sums in the gradients of embeddings and of flash attention. Only builds for cards have these flags.
_DETERMINISTIC_FLAGS = {"FLAGS_embedding_deterministic": 1, "FLAGS_cudnn_deterministic": True}


def cards() -> list[str]:
    """The cards that Paddle can use, all of one kind, by names such as "gpu:0"."""
    if paddle.is_compiled_with_cuda():
        return [f"gpu:{number}" for number in range(paddle.device.cuda.device_count())]
    if paddle.is_compiled_with_xpu():
        return [f"xpu:{number}" for number in range(paddle.device.xpu.device_count())]
    core = paddle.base.core
    kinds = core.get_all_custom_device_type()[:1]
    return [f"{kind}:{number}" for kind in kinds for number in range(core.get_custom_device_count(kind))]


def card_models() -> list[str]:
    """Each card's product name, where Paddle knows it."""
    return [paddle.device.cuda.get_device_name(card) if card.startswith("gpu:") else card for card in cards()]


def kind() -> str:
    """That of the device in use: "cpu", "gpu", "npu" and so on."""
    return str(paddle.get_device().partition(":")[0])


def on_card() -> bool:
    return kind() != "cpu"


def on_cpu() -> AbstractContextManager[None]:
    """Within the block, new tensors are made on the CPU, in every thread."""
    return paddle.device.device_guard("cpu")


def select(wanted: str | Sequence[int]) -> None:
    """Sets Paddle's device to "cpu", or to this rank's card among those listed. "auto" keeps Paddle's choice."""
    if wanted == "cpu":
        paddle.set_device("cpu")
    elif not isinstance(wanted, str):
        found = cards()
        paddle.set_device(found[card_for_rank(wanted, Launch.from_environ(), len(found))])


def card_for_rank(wanted: Sequence[int], launch: Launch, count: int) -> int:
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


def collective_settings() -> dict[str, str]:
    """The variables that have `paddle.distributed` join the processes on the device in use."""
    number = paddle.get_device().partition(":")[2] or "0"
    return {"PADDLE_DISTRI_BACKEND": _COLLECTIVES.get(kind(), "xccl"), f"FLAGS_selected_{kind()}s": number}


def computes_in(dtype: str) -> bool:
    """Whether Paddle's mixed precision uses this type here. It has a rule for each kind of card, so it is tried."""
    if not on_card():
        return False
    ones = paddle.ones([2, 2])
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError), paddle.amp.auto_cast(dtype=dtype):
        return bool(paddle.matmul(ones, ones).dtype == getattr(paddle, dtype))
    return False


def has_kernel(op: str) -> bool:
    """Whether the device in use runs an op itself."""
    return op in _ops_of(kind())


@cache
def _ops_of(device_kind: str) -> frozenset[str]:
    kernels = paddle.base.core._get_registered_phi_kernels()  # an op's keys read "(GPU, Undefined(AnyLayout), float32)"
    return frozenset(op for op, keys in kernels.items() if any(f"({device_kind},".lower() in k.lower() for k in keys))


def deterministic(wanted: bool) -> AbstractContextManager[None]:
    """If `wanted`, the card adds up gradients in a fixed order within the block, as far as Paddle can have it do so."""
    return with_flags(_DETERMINISTIC_FLAGS if wanted else {})


def portable_ops() -> AbstractContextManager[None]:
    """Within the block, a CUDA build's dense layers are the ops of any other build. paddle2onnx lacks its own."""
    return with_flags({"FLAGS_use_legacy_linear": True})


@contextmanager
def with_flags(flags: Mapping[str, object]) -> Iterator[None]:
    """Sets those of the flags that this build of Paddle has."""
    known = paddle.base.core.globals()
    before = {name: known[name] for name in flags if known.is_public(name)}
    paddle.set_flags({name: flags[name] for name in before})
    try:
        yield
    finally:
        paddle.set_flags(before)


def move_to_device(layers: Iterable[paddle.nn.Layer]) -> None:
    """Moves layers that were built on another device."""
    device = paddle.get_device()
    for layer in layers:
        if any(str(tensor.place) != f"Place({device})" for tensor in (*layer.parameters(), *layer.buffers())):
            layer.to(device=device)


def to_floats(values: Sequence[paddle.Tensor | float]) -> list[float]:
    """Reads several scalars back from the device, with a single wait."""
    tensors = [value.detach().astype("float32").reshape([]) for value in values if isinstance(value, paddle.Tensor)]
    numbers = iter(paddle.stack(tensors).tolist() if tensors else ())
    return [next(numbers) if isinstance(value, paddle.Tensor) else float(value) for value in values]


def synchronize() -> None:
    if on_card():
        paddle.device.synchronize()


def peak_card_memory_mb() -> float:
    """It is 0 on the CPU, and on a card whose plug-in keeps no count."""
    return float(paddle.device.max_memory_allocated(paddle.get_device()) / 2**20) if on_card() else 0.0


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
    if cards() or not (names := _driver_gpus()):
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
