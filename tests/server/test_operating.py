"""What it takes to run the server for others: a key, metrics, a version, and no patience with stalled clients."""

import socket
from contextlib import ExitStack, closing

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.micro import run_command
from tests.server.conftest import KEY
from tests.server.every_kind import SENTENCE
from tests.server.processes import PATIENCE, answer, until

pytestmark = pytest.mark.slow

SIGNED = {"Authorization": f"Bearer {KEY}"}
SOUP, LONG = {"inputs": ["soup"]}, "soup " * 600


def counts(server):
    with closing(server.connect()) as connection:
        connection.request("GET", "/metrics", headers=SIGNED)
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def is_closed(client):
    try:
        return client.recv(1) == b""
    except ConnectionResetError:
        return True


def test_only_the_page_and_health_are_open_without_the_key(guarded):
    for headers in ({}, {"Authorization": f"Bearer {KEY}s"}, {"Authorization": KEY}, {"Authorization": "Bearer é"}):
        assert [guarded.post(SOUP, headers, path)[0] for path in ("/predict", "/embed")] == [401, 401]
    assert guarded.get("/metrics")[0] == 401 and guarded.post(SOUP, SIGNED)[0] == 200
    assert {"version": "v7", "needs_key": True}.items() <= guarded.get("/health")[1].items()
    assert guarded.get("/openapi.json")[1]["paths"]["/embed"]["post"]["security"] and KEY not in guarded.log


def test_an_empty_key_is_refused_and_does_not_leave_the_server_open(trained):
    done = run_command("serve", trained / "run", env={"MULTIHEAD_API_KEY": ""})
    assert done.returncode == 2 and "API key is empty" in done.stderr


def test_metrics_count_requests_passes_and_cut_texts(server):
    before = counts(server)
    body = server.post({"inputs": ["soup", LONG, "tea"], "tasks": ["topic", "names"]})[1]
    server.post({"inputs": 1})
    assert body["notes"] == [{"input": 1, "note": "It was too long for topic, and was cut."}]
    gains = {key: value - before.get(key, 0) for key, value in counts(server).items()}
    assert [gains["multihead_requests_total", "/predict", status] for status in ("200", "422")] == [1, 1]
    assert (gains["multihead_pass_inputs_sum",], gains["multihead_cut_inputs_total",]) == (3, 1)
    assert gains["multihead_request_seconds_sum", "/predict"] > gains["multihead_pass_seconds_sum",] > 0
    assert ("multihead_model_info", server.get("/health")[1]["version"]) in gains


def test_embed_gives_the_encoders_vectors(server, trained):
    texts, states = ["cold soup", SENTENCE, LONG], np.load(trained / "states.npy")
    for options, right in (({}, states.mean(0)), ({"pooling": "first"}, states[0])):
        body = server.post({"inputs": texts, **options}, path="/embed")[1]
        np.testing.assert_allclose(body["vectors"][1], right, atol=1e-4)
        assert [note["input"] for note in body["notes"]] == [2]
    for wrong, said in (({"inputs": ["a", 1]}, "Input 1 is 1"), (SOUP | {"pooling": "max"}, 'Give "mean" or')):
        assert said in server.post(wrong, path="/embed")[1]["detail"]


def test_stalled_clients_are_cut_off_but_one_that_waits_for_the_model_is_not(guarded):
    (guarded.folder / "hold").touch()
    waiting = guarded.send({"inputs": ["hold"], "tasks": ["witness"]}, SIGNED)
    head = f"POST /predict HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {KEY}\r\n".encode()
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", guarded.port), PATIENCE)) for _ in "abc"]
        clients[1].sendall(head)
        clients[2].sendall(head + b"Content-Length: 100\r\n\r\n{")
        assert all(map(is_closed, clients))
    (guarded.folder / "hold").unlink()
    assert answer(waiting)[0] == 200


def test_past_the_limit_the_longest_stalled_connections_make_room(guarded):
    key = ("multihead_stalled_connections_total",)
    before = counts(guarded)[key]
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(socket.create_connection(("127.0.0.1", guarded.port), PATIENCE))
        assert 12 <= until(lambda: counts(guarded)[key] - before >= 12 and counts(guarded)[key] - before) < 20
        assert guarded.post(SOUP, SIGNED)[0] == 200
