"""How the command starts and stops."""

import signal
import socket
import subprocess
import sys

import pytest

from tests.server.processes import Server, answer, until

pytestmark = pytest.mark.slow


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_the_server_listens_on_loopback_and_says_where(server):
    assert server.url.startswith("http://127.0.0.1:") and server.log.startswith("Serving topic, moods, stars")


def test_a_port_in_use_is_a_clear_error(server, trained):
    done = python("-m", "multihead", "serve", trained / "run", "--port", server.port)
    assert done.returncode == 2 and done.stderr.startswith(f"ConfigError: Port {server.port} on 127.0.0.1 is in use.")


def test_a_missing_extra_is_named():
    done = python(
        "-c", "import sys; sys.modules['uvicorn'] = None; import multihead.cli as c; c.main()", "serve", "run"
    )
    assert done.returncode == 2 and "needs the package uvicorn" in done.stderr and "[serve] extra" in done.stderr


def test_the_server_itself_imports_no_paddle():
    done = python("-c", "import sys, multihead.cli.app, multihead.server.running; print(*sys.modules)")
    assert "uvicorn" in done.stdout.split() and "paddle" not in done.stdout.split()


def test_sigterm_finishes_accepted_requests_and_outlasts_a_stalled_client(trained, tmp_path):
    with Server(trained / "run", tmp_path) as server:
        with server.held():
            stalled = server.send(b"{", {"Content-Length": "100"})
            waiting = server.enqueue(["soup"] * 200)
            server.process.send_signal(signal.SIGTERM)
            until(lambda: refuses(server.port))
        status, body = answer(waiting)
        assert (server.held_answer[0], status, len(body["predictions"])) == (200, 200, 200)
        assert server.process.wait(60) == 0 and len(server.log.splitlines()) == 2
        stalled.close()


def test_a_second_ctrl_c_drops_the_queue(trained, tmp_path):
    with Server(trained / "run", tmp_path) as server:
        with server.held() as running:
            waiting = server.enqueue(["dropped"])
            server.process.send_signal(signal.SIGINT)
            until(lambda: "Stopping" in server.log)
            server.process.send_signal(signal.SIGINT)
            for connection in (running, waiting):
                with pytest.raises(ConnectionError):
                    answer(connection)
        assert server.process.wait(60) == 0 and "Traceback" not in server.log
        assert server.passes() == [["hold"]]
