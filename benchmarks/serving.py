"""Loads a server on loopback with concurrent clients, and checks each answer against the one given alone.

    python benchmarks/serving.py RUN

Each client keeps one connection, and sends one SNIPS test text after another. The clients share the machine with the
server. Prints JSON, and exits with status 1 if any request failed or any answer differed.
"""

import argparse
import asyncio
import json
import math
import os
import random
import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Sums in float32 depend on their order, and so on the shape of the batch.
ROUNDING = 1e-5
START_SECONDS, ALONE_SECONDS, LATE_SECONDS = 120, 120, 15


@dataclass
class Client:
    """Just enough HTTP for this server: a full client would take much of the processor from it."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def connect(cls, port: int) -> "Client":
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    async def ask(self, text: str) -> tuple[bytes, float]:
        """The answer's body, and the seconds that it took."""
        body, start = json.dumps({"inputs": [text]}).encode(), time.perf_counter()
        head = f"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
        self.writer.write(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)
        status, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
        answer = await self.reader.readexactly(int(dict(line.split(": ", 1) for line in lines)["content-length"]))
        if status.split()[1] != "200":
            raise ConnectionError(f"{status}: {answer.decode()}")
        return answer, time.perf_counter() - start


@dataclass
class Load:
    answers: list[tuple[str, bytes]] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def difference(first: Any, second: Any) -> float:
    """The largest gap between two answers' floats, or infinity if anything else in them differs."""
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second)
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return max((difference(first[key], second[key]) for key in first), default=0.0)
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return max(map(difference, first, second), default=0.0)
    return 0.0 if first == second else math.inf


def percentile_ms(seconds: list[float], share: float) -> float | None:
    return round(1000 * sorted(seconds)[math.ceil(share * len(seconds)) - 1], 2) if seconds else None


async def keep_asking(port: int, texts: list[str], seed: int, seconds: float, load: Load) -> None:
    """A client stops at its first error, and a request that is never answered is one."""
    chance, end = random.Random(seed), time.perf_counter() + seconds
    try:
        async with asyncio.timeout(seconds + LATE_SECONDS):
            client = await Client.connect(port)
            while time.perf_counter() < end:
                text = chance.choice(texts)
                answer, wait = await client.ask(text)
                load.answers.append((text, answer))
                load.waits.append(wait)
            client.writer.close()
    except (OSError, EOFError) as error:
        load.errors.append(repr(error))


async def measure(port: int, texts: list[str], clients: int, seconds: float) -> dict[str, Any]:
    async with asyncio.timeout(ALONE_SECONDS):
        lone = await Client.connect(port)
        alone = {text: await lone.ask(text) for text in texts}
        lone.writer.close()
    load, start = Load(), time.perf_counter()
    await asyncio.gather(*(keep_asking(port, texts, seed, seconds, load) for seed in range(clients)))
    elapsed = time.perf_counter() - start
    expected = {text: json.loads(answer) for text, (answer, _) in alone.items()}
    gaps = [difference(json.loads(answer), expected[text]) for text, answer in load.answers]
    return {
        "clients": clients,
        "seconds": round(elapsed, 1),
        "requests": len(gaps),
        "requests_per_second": round(len(gaps) / elapsed, 1),
        "p50_ms": percentile_ms(load.waits, 0.5),
        "p99_ms": percentile_ms(load.waits, 0.99),
        "alone_p50_ms": percentile_ms([wait for _, wait in alone.values()], 0.5),
        "errors": len(load.errors),
        "first_error": next(iter(load.errors), None),
        "different_answers": sum(gap > ROUNDING for gap in gaps),
        "largest_score_difference": max(filter(math.isfinite, gaps), default=None),
    }


async def port_of(log: asyncio.StreamReader) -> int:
    async for line in log:
        sys.stderr.write(line.decode())
        if found := re.search(rb"http://127\.0\.0\.1:(\d+)", line):
            return int(found[1])
    raise SystemExit("The server did not start.")


async def benchmark(run: str, texts: list[str], clients: int, seconds: float) -> dict[str, Any]:
    command = [sys.executable, "-m", "multihead", "serve", run, "--port", "0"]
    server = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    assert server.stderr is not None
    try:
        port = await asyncio.wait_for(port_of(server.stderr), START_SECONDS)
        log = asyncio.create_task(server.stderr.read())
        figures = await measure(port, texts, clients, seconds)
        if server.returncode is None:
            server.terminate()
        sys.stderr.write((await asyncio.wait_for(log, LATE_SECONDS)).decode())
        return figures | {"exit_status": await server.wait()}
    finally:
        if server.returncode is None:
            server.kill()
            await server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", metavar="RUN", help="a run's folder or an export")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    file = Path(os.environ.get("MULTIHEAD_DATA", ""), "snips", "test", "seq.in")
    if not file.is_file():
        parser.error(f"There is no {file}. Set MULTIHEAD_DATA to the folder that holds snips/.")
    texts = list(dict.fromkeys(line.strip() for line in file.read_text(encoding="utf-8").splitlines()))
    figures = asyncio.run(benchmark(options.run, texts, options.clients, options.seconds))
    print(json.dumps(figures))
    failed = figures["errors"] or figures["different_answers"] or figures["exit_status"] or not figures["requests"]
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
