"""A real server process, and plain HTTP to talk to it."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])}
PATIENCE = 180


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.01)
    return value


def answer(connection):
    with closing(connection):
        response = connection.getresponse()
        assert response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(response.read())


class Server:
    def __init__(self, run, folder, *flags):
        self.folder = folder
        (folder / "passes.jsonl").touch()
        command = [sys.executable, "-m", "multihead", "serve", run, "--plugin", "tests.server.witness", "--port", "0"]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*command, *flags], stderr=log, env=ENVIRONMENT | {"WITNESS_FOLDER": folder}
            )

    def __enter__(self):
        try:
            until(lambda: re.search(r"http://.*\n", self.log) or self.process.poll() is not None)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        self.url = re.search(r"http://\S+", self.log)[0]
        self.port = int(self.url.rpartition(":")[2])
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text(encoding="utf-8")

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def get(self, path):
        connection = self.connect()
        connection.request("GET", path)
        return answer(connection)

    def send(self, body, headers=(), path="/predict"):
        """Posts a dict as JSON, and anything else as it is. Returns the connection, for `answer`."""
        connection = self.connect()
        connection.request("POST", path, json.dumps(body) if isinstance(body, dict) else body, dict(headers))
        return connection

    def post(self, body, headers=(), path="/predict"):
        return answer(self.send(body, headers, path))

    def queued(self):
        return self.get("/health")[1]["queue"]

    def enqueue(self, inputs, **options):
        """Sends a request to a held server, and waits until it is accepted."""
        before = self.queued()
        connection = self.send({"inputs": inputs, "tasks": ["witness"], **options})
        until(lambda: self.queued() == before + 1)
        return connection

    def passes(self):
        """The texts of each pass since the last hold began."""
        return [json.loads(line) for line in (self.folder / "passes.jsonl").read_text().split("\n")[:-1]]

    @contextmanager
    def held(self, inputs=("hold",)):
        """Keeps the worker in a pass of these inputs, and yields their connection."""
        until(lambda: self.queued() == 0)
        (self.folder / "passes.jsonl").write_text("")
        (self.folder / "hold").touch()
        try:
            with closing(self.enqueue(list(inputs))) as connection:
                until(self.passes)
                yield connection
                (self.folder / "hold").unlink()
                if connection.sock:
                    self.held_answer = answer(connection)
        finally:
            (self.folder / "hold").unlink(missing_ok=True)
