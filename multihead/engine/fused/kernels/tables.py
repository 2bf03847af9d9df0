"""Looking rows up in an embedding table, and that table's gradient."""

from multihead.engine.fused.kernels.vectors import LANES, Floats, Integers, all_zero, at, prefetch, read, splat, write

# What one task takes: ids, a table's columns, or its elements.
IDS, COLUMNS, ELEMENTS = 256, 192, 65536


def look_up(task: int, scratch: Floats, out: Floats, table: Floats, ids: Integers, count: int, width: int) -> None:
    for i in range(task * IDS, min(count, (task + 1) * IDS)):
        row, following = at(table, ids[i] * width), ids[min(i + 2, count - 1)] * width
        for j in range(0, width, LANES):
            prefetch(table, following + j)
            write(at(out, i * width), j, width, read(row, j, width))


def add_rows(task: int, scratch: Floats, table: Floats, x: Floats, ids: Integers, count: int, width: int) -> None:
    """Adds each row of x to the table's row of that id."""
    start, end = task * COLUMNS, min(width, (task + 1) * COLUMNS)
    for i in range(count):
        row, following = at(table, ids[i] * width), ids[min(i + 2, count - 1)] * width
        for j in range(start, end, LANES):
            prefetch(table, following + j)
            write(row, j, end, read(row, j, end) + read(at(x, i * width), j, end))


def clear(task: int, scratch: Floats, x: Floats, size: int) -> None:
    """Writes zeros only where there are none, so that pages that were never written go on taking no memory."""
    end = min(size, (task + 1) * ELEMENTS)
    for j in range(task * ELEMENTS, end, LANES):
        prefetch(x, j + 512)
        if not all_zero(read(x, j, end)):
            write(x, j, end, splat(0.0))
