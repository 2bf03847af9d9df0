"""What one request gets back."""

import json
import random
import socket
import urllib.request
from contextlib import closing

import pytest

from benchmarks.serving import difference
from tests.server.every_kind import INPUTS
from tests.server.processes import until

pytestmark = pytest.mark.slow


def test_every_kind_of_task_answers_as_it_does_in_python(server, trained):
    status, body = server.post({"inputs": INPUTS, "top_k": 2})
    assert status == 200 and list(body) == ["predictions"]
    assert difference(body["predictions"], json.loads((trained / "expected.json").read_text())) < 1e-5
    assert {key for one in body["predictions"] for key in one} == {"id", *server.get("/health")[1]["tasks"]}


def test_only_the_named_tasks_answer(server):
    [prediction] = server.post({"inputs": ["soup"], "tasks": ["stars", "topic", "stars"]})[1]["predictions"]
    assert list(prediction) == ["stars", "topic"] and "top_k" not in prediction["topic"]


def test_no_inputs_give_no_predictions(server):
    assert server.post(b'\xef\xbb\xbf{"inputs": [], "tasks": null, "top_k": null}') == (200, {"predictions": []})


def test_health_tells_what_each_task_needs_and_the_limits(server):
    status, health = server.get("/health")
    assert (status, health["status"], health["limits"]["max_inputs"]) == (200, "ok", 40)
    special = {"relevance": ["text", "text_b"], "qa": ["question", "context"], "quiz": ["text", "choices"]}
    assert health["needs"] == {task: special.get(task, ["text"]) for task in health["tasks"]}


REFUSED = {
    "empty": (b"", "not valid JSON"),
    "malformed": (b'{"inputs": ["a"', "not valid JSON"),
    "deep": (b'{"inputs": [{"text": "a", "id": ' + b"[" * 40_000 + b"]" * 40_000 + b"}]}", "recursion limit"),
    "latin-1": (b'{"inputs": ["caf\xe9"]}', "in UTF-8"),
    "utf-16": ('{"inputs": ["a"]}'.encode("utf-16"), "in UTF-8"),
    "surrogate": (b'{"inputs": ["a \\ud83d b"]}', "not valid JSON"),
    "surrogate key": (b'{"\\udc00": 1}', "not valid JSON"),
    "nan": (b'{"inputs": [{"text": "a", "id": NaN}]}', "not valid JSON"),
    "infinite id": (b'{"inputs": [{"text": "a", "id": [1e999]}]}', "Input 0: `id`"),
    "endless number": (b'{"inputs": ["a"], "top_k": ' + b"9" * 5000 + b"}", "not valid JSON"),
    "not an object": (b'["a"]', "Send a JSON object"),
    "no inputs": ({}, "`inputs` is missing"),
    "one text": ({"inputs": "a"}, "Give a list, even for one text"),
    "unknown key": ({"inputs": ["a"], "task": ["topic"]}, "Did you mean 'tasks'?"),
    "unknown task": ({"inputs": [], "tasks": ["topics"]}, "Did you mean 'topic'?"),
    "no task": ({"inputs": ["a"], "tasks": []}, "some of: topic"),
    "nested task": ({"inputs": ["a"], "tasks": [["topic"]]}, "some of: topic"),
    "number": ({"inputs": ["a", 3]}, "Input 1 is"),
    "bad words": ({"inputs": [{"words": ["a", 1]}]}, "Input 0: `words`"),
    "misspelt input": ({"inputs": ["a", "b", {"txt": "c"}]}, "Input 2 has only: txt"),
    "half a pair": ({"inputs": ["a"], "tasks": ["relevance"]}, "text_b"),
    **{f"top_k {k!r}": ({"inputs": ["a"], "top_k": k}, "from 1 to 5") for k in (0, 6, True, 1.5, "2")},
    "many": ({"inputs": ["a"] * 41}, "41 inputs, and the limit is 40"),
    "long": ({"inputs": ["a", {"text": "a", "text_b": "b" * 18_000}]}, "Input 1 has 18,001 characters"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_gets_422_with_its_cause(server, case):
    body, cause = REFUSED[case]
    status, problem = server.post(body)
    assert status == 422 and cause in problem["detail"]


def test_no_mangled_request_is_a_server_error(server):
    chance, statuses = random.Random(0), set()
    values = [None, True, -1, 2, 1e308, "", " ", "\0", "\u200b\u0301", "😀 [MASK]", "topic", [], [""], ["a b"], {}]
    for _ in range(150):
        keys = chance.sample(["text", "text_b", "words", "question", "context", "id", "other"], 3)
        body = {"inputs": [{"text": "a"} | {key: chance.choice(values) for key in keys[: chance.randint(1, 3)]}]}
        body |= {key: chance.choice(values) for key in ("tasks", "top_k") if chance.random() < 0.15}
        raw = bytearray(json.dumps(body).encode())
        if chance.random() < 0.2:
            raw[chance.randrange(len(raw))] = chance.randrange(256)
        statuses.add(server.post(bytes(raw))[0])
    assert statuses == {200, 422}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("size", "status"), [(100_000, 200), (100_001, 413), (20_000_000, 413)])
def test_the_body_limit_is_exact_and_reaches_a_client_that_is_still_sending(server, chunked, size, status):
    body = b'{"inputs": []}'.ljust(size)
    chunks = (body[at : at + 30_000] for at in range(0, size, 30_000))
    got, reply = server.post(chunks if chunked else body, {"Connection": "close"})
    assert got == status and (got == 200 or "limit of 100,000 bytes" in reply["detail"])


def test_a_body_declared_too_large_is_refused_before_it_is_sent(server):
    assert server.post(b"", {"Content-Length": str(10**12)})[0] == 413


def test_a_connection_serves_on_after_a_refusal(server):
    with closing(server.connect()) as connection:
        for size, status in ((500_000, 413), (20, 200)):
            connection.request("POST", "/predict", b'{"inputs": []}'.ljust(size))
            response = connection.getresponse()
            assert response.read() and response.status == status


def test_a_wrong_path_or_method_points_to_the_right_one(server):
    for path, status in (("/predicts%ff", 404), ("/predict", 405)):
        got, problem = server.get(path)
        assert got == status and "Use POST /predict" in problem["detail"]


def test_an_answer_that_json_cannot_hold_is_an_error_in_json(server):
    status, problem = server.post({"inputs": ["nan"], "tasks": ["witness"]})
    assert status == 500 and "JSON" in problem["detail"]


def test_the_schema_states_the_limits_and_its_example_works(server):
    schema = server.get("/openapi.json")[1]
    operation, known = schema["paths"]["/predict"]["post"], schema["components"]["schemas"]
    assert set(operation["responses"]) == {"200", "413", "422", "500", "503"}
    assert all(part.partition('"')[0] in known for part in json.dumps(schema).split("#/components/schemas/")[1:])
    request = known[operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]]
    assert request["properties"]["inputs"]["maxItems"] == 40
    assert server.post(request["examples"][0])[0] == 200


def test_the_docs_route_leads_to_the_schema(server):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}/docs") as response:
        assert json.load(response) == server.get("/openapi.json")[1]


def test_repeated_warnings_are_logged_sparingly(server):
    for turn in range(30):
        texts = [f"warn {turn} {row}" for row in range(4)] + ["soup " * 200] * (turn % 3 + 1)
        assert server.post({"inputs": texts, "tasks": ["witness"]})[0] == 200
        with socket.create_connection(("127.0.0.1", server.port)) as raw:
            raw.sendall(b"not http\r\n\r\n")
            until(lambda: not raw.recv(1000))
    assert server.log.count("The plugin dislikes") == 3 and "(100 like it so far)" in server.log
    assert server.log.count("were cut to fit for task 'witness'.\n") == 2
    assert server.log.count("Invalid HTTP request") == 2
