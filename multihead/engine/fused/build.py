"""Compiles the kernels into one piece of machine code for this processor, and keeps it on disk.

numba's own cache would miss a change in a helper's file, and loading from it starts the whole compiler, which
costs a second and tens of megabytes in every process.
"""

import contextlib
import hashlib
import inspect
import os
import stat
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import binding, ir
from numba.core import cgutils

from multihead.engine import randomness
from multihead.engine.fused import processor
from multihead.engine.fused.kernels.vectors import OPTIONS

Kernel = Callable[..., None]
_HERE = Path(__file__).parent
_INT, _LONG = ir.IntType(32), ir.IntType(64)
# A call's frame is 8-byte slots: these, and then the kernel's own arguments.
NEXT_TASK, NEXT_THREAD, SCRATCH, ENTRY, SLOTS, THREADS, TASKS, GRAIN, SCRATCH_SIZE, ARGUMENTS = range(10)


def argument_types(kernel: Kernel) -> list[Any]:
    """The numba types that a kernel's annotations stand for."""
    plain = {int: numba.int64, float: numba.float64}
    annotations = [parameter.annotation for parameter in inspect.signature(kernel).parameters.values()]
    return [plain.get(annotation) or annotation.__metadata__[0] for annotation in annotations]


def load(kernels: Sequence[Kernel]) -> Any:
    """An LLVM engine that holds, for each kernel, a C function `multihead_NAME(frame)`, and `multihead_run`."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(processor.name(), processor.features(), opt=3, jit=True)
    name = f"kernels-{_fingerprint(kernels)}.bin"
    code = next(filter(None, (_read(folder / name) for folder in _folders(make=False))), None)
    if code is None:
        _say("Compiling the CPU kernels. This takes some seconds, and only the first time.")
        code = machine.emit_object(_compile(kernels))
        if not any(_write(folder / name, code) for folder in _folders(make=True)):
            _say("They could not be saved, so every start compiles them. Set NUMBA_CACHE_DIR to a writable folder.")
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _fingerprint(kernels: Sequence[Kernel]) -> str:
    sources = [Path(__file__), Path(randomness.__file__), *sorted((_HERE / "kernels").glob("*.py"))]
    tools = (numba.__version__, llvmlite.__version__, binding.get_process_triple(), processor.name())
    identity = repr((tools, processor.features(), [kernel.__name__ for kernel in kernels]))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + identity.encode()).hexdigest()[:24]


def _say(message: str) -> None:
    if sys.stderr is not None:
        print(message, file=sys.stderr, flush=True)


def _folders(*, make: bool) -> Iterator[Path]:
    """Where the code may be kept, the best place first."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen) / "multihead"
        return
    yield _HERE / "__pycache__"
    with contextlib.suppress(RuntimeError):  # The user may have no home.
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "multihead"
    if hasattr(os, "geteuid"):
        with contextlib.suppress(OSError):
            folder = Path(tempfile.gettempdir()) / f"multihead-kernels-{os.geteuid()}"
            if make:
                folder.mkdir(0o700, exist_ok=True)
            # What is read there gets run, so nobody else may be able to write it.
            found = folder.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o022:
                yield folder


def _read(place: Path) -> bytes | None:
    """The code in a file, unless it is missing or damaged."""
    try:
        content = place.read_bytes()
    except OSError:
        return None
    return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else None


def _write(place: Path, code: bytes) -> bool:
    draft = place.with_suffix(f".{uuid.uuid4().hex}")
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(hashlib.sha256(code).digest() + code)
        draft.replace(place)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        return False
    return True


def _compile(kernels: Sequence[Kernel]) -> Any:
    entries, bodies = ir.Module(), []
    for kernel in kernels:
        (compiled,) = numba.njit(numba.void(*argument_types(kernel)), **OPTIONS)(kernel).overloads.values()
        body = compiled.target_context.declare_function(entries, compiled.fndesc)
        _add_entry(entries, f"multihead_{kernel.__name__}", body)
        bodies.append(compiled.library.get_llvm_str())
    _add_run(entries)
    module = binding.parse_assembly(bodies[0])
    entries.triple, entries.data_layout = module.triple, module.data_layout
    for text in (*bodies[1:], str(entries)):
        module.link_in(binding.parse_assembly(text))
    module.verify()
    return module


def _add_run(module: Any) -> None:
    """`multihead_run(frames, end, scratch, fork)` makes the calls whose frames lie between two addresses, in order."""
    slots = _LONG.as_pointer()
    entry_kind = ir.FunctionType(ir.VoidType(), [slots]).as_pointer()
    fork_kind = ir.FunctionType(ir.VoidType(), [entry_kind, slots, _INT, _INT]).as_pointer()
    run = ir.Function(module, ir.FunctionType(ir.VoidType(), [slots, slots, _LONG, fork_kind]), "multihead_run")
    frames, end, scratch, fork = run.args
    begin, call, done = (run.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(begin)
    builder.branch(call)
    builder.position_at_end(call)
    frame = builder.phi(slots)
    entry, size, threads = (builder.load(builder.gep(frame, [_LONG(slot)])) for slot in (ENTRY, SLOTS, THREADS))
    entry = builder.inttoptr(entry, entry_kind)
    builder.store(scratch, builder.gep(frame, [_LONG(SCRATCH)]))
    with builder.if_else(builder.icmp_signed(">", threads, _LONG(1))) as (parallel, serial):
        with parallel:
            builder.call(fork, [entry, frame, builder.trunc(threads, _INT), _INT(0)])
        with serial:
            builder.call(entry, [frame])
    following = builder.gep(frame, [size])
    frame.add_incoming(frames, begin)
    frame.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_unsigned("<", following, end), call, done)
    builder.position_at_end(done)
    builder.ret_void()


def _add_entry(module: Any, name: str, body: Any) -> None:
    """What each thread runs: it claims its scratch, and then takes `GRAIN` tasks at a time until none are left."""
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [_LONG.as_pointer()]), name)
    begin, take, work, end = (entry.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(begin)

    def slot(number: int, kind: Any = _LONG) -> Any:
        return builder.bitcast(builder.gep(entry.args[0], [_LONG(number)]), kind.as_pointer())

    # numba's functions start with a place for the result and one for an exception. Kernels have neither.
    result, exception, _, scratch_kind, *kinds = body.function_type.args
    unused = [builder.bitcast(builder.alloca(_LONG), kind) for kind in (result, exception)]
    thread = builder.atomic_rmw("add", slot(NEXT_THREAD), _LONG(1), "monotonic")
    offset = builder.mul(thread, builder.load(slot(SCRATCH_SIZE)))
    scratch = builder.gep(builder.load(slot(SCRATCH, scratch_kind)), [offset])
    arguments = [builder.load(slot(number, kind)) for number, kind in enumerate(kinds, ARGUMENTS)]
    builder.branch(take)
    builder.position_at_end(take)
    grain, tasks = builder.load(slot(GRAIN)), builder.load(slot(TASKS))
    first = builder.atomic_rmw("add", slot(NEXT_TASK), grain, "monotonic")
    builder.cbranch(builder.icmp_signed("<", first, tasks), work, end)
    builder.position_at_end(work)
    stop = builder.add(first, grain)
    stop = builder.select(builder.icmp_signed("<", stop, tasks), stop, tasks)
    with cgutils.for_range_slice(builder, first, stop, _LONG(1)) as (task, _):
        builder.call(body, [*unused, task, scratch, *arguments])
    builder.branch(take)
    builder.position_at_end(end)
    builder.ret_void()
