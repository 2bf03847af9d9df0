"""Float32 kernels on raw memory. They check nothing; `multihead.engine.fused.ops` gives them sound arguments.

A kernel is a function `(task, scratch, *arguments)` that does one numbered piece of the work, with memory of its
thread's own in `scratch`. No two tasks write to one place, so the result does not depend on who runs which.
"""
