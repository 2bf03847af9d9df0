"""What requests do to each other. The server's passes hold 8 inputs, and its queue 6 requests."""

import pytest

from tests.server.processes import answer, until


def echoes(connection):
    status, body = answer(connection)
    assert status == 200, body
    return [one["witness"]["echo"] for one in body["predictions"]]


@pytest.mark.slow
def test_a_lone_request_runs_alone_and_those_that_come_meanwhile_share_a_pass(server):
    groups = [["a"], ["b1", "b2", "b3"], ["c"]]
    with server.held():
        sent = [server.enqueue(texts) for texts in groups]
    assert list(map(echoes, sent)) == groups
    assert server.passes() == [["hold"], ["a", "b1", "c", "b2", "b3"]]


def test_requests_with_other_options_get_their_own_answers(server):
    with server.held():
        options = [{"tasks": ["topic"]}, {"tasks": ["topic"], "top_k": 2}, {"tasks": ["stars"]}]
        sent = [server.enqueue(["soup"], **own) for own in options]
    plain, ranked, other = (answer(one)[1]["predictions"][0] for one in sent)
    assert "top_k" not in plain["topic"] and len(ranked["topic"]["top_k"]) == 2 and list(other) == ["stars"]


def test_a_bad_input_fails_only_its_own_request(server):
    with server.held():
        groups = [["a1", "a2"], ["b", {"question": "?"}], ["c", "crash"], ["d1", "d2"]]
        first, unusable, crashing, last = (server.enqueue(inputs) for inputs in groups)
    assert (echoes(first), echoes(last)) == (["a1", "a2"], ["d1", "d2"])
    status, problem = answer(unusable)
    assert status == 422 and problem["detail"].startswith("Input 1 has only: question.")
    status, problem = answer(crashing)
    assert status == 500 and "input 1 with ZeroDivisionError" in problem["detail"]
    assert "ZeroDivisionError: a fault in the plugin" in server.log


def test_a_large_request_takes_turns_with_small_ones(server):
    many = ["hold", *map(str, range(39))]
    with server.held(many):
        sent = [server.enqueue(["other options"], top_k=1), server.enqueue(["same options"])]
    assert list(map(echoes, sent)) == [["other options"], ["same options"]]
    assert server.passes()[:3] == [many[:8], ["other options"], ["same options", *many[8:15]]]
    assert [one["witness"]["echo"] for one in server.held_answer[1]["predictions"]] == many


def test_a_long_text_does_not_slow_the_pass_of_short_ones(server):
    long = " " * 17_000
    with server.held():
        sent = [server.enqueue([text]) for text in ("a", long, "b")]
    assert list(map(echoes, sent)) == [["a"], [long], ["b"]]
    assert server.passes() == [["hold"], ["a", "b"], [long]]


def test_masks_fill_a_pass_as_a_long_text_does(server):
    masked = ["[MASK]" * 150 + str(number) for number in range(3)]
    with server.held():
        sent = [server.enqueue(texts, tasks=["witness", "gaps"]) for texts in (masked, ["a"])]
    assert list(map(echoes, sent)) == [masked, ["a"]]
    assert server.passes() == [["hold"], [masked[0], "a"], [masked[1]], [masked[2]]]


def test_a_request_whose_answers_pass_the_limit_gets_422_and_no_more_work(server):
    with server.held():
        sent = server.enqueue(["[MASK]" * 400] * 40, tasks=["witness", "gaps"])
    status, problem = answer(sent)
    assert status == 422 and "500,000 bytes" in problem["detail"] and "--max-response-bytes" in problem["detail"]
    assert len(server.passes()) < 10


def test_a_full_queue_gives_503_until_it_has_room(server):
    with server.held():
        sent = [server.enqueue([str(number)]) for number in range(5)]
        connection = server.send({"inputs": ["one too many"]})
        response = connection.getresponse()
        assert (response.status, response.getheader("Retry-After")) == (503, "1") and b"--max-queue" in response.read()
        connection.close()
    assert list(map(echoes, sent)) == [[str(number)] for number in range(5)]
    assert server.post({"inputs": ["again"]})[0] == 200


def test_a_client_that_went_away_costs_no_more_work(server):
    many, log = ["hold", *map(str, range(39))], server.log
    with server.held(many) as started:
        waiting, staying = server.enqueue(["gone"]), server.enqueue(["here"])
        uploading = server.send(b'{"inputs": ["half', {"Content-Length": "100"})
        for connection in (started, waiting, uploading):
            connection.close()
        until(lambda: server.queued() == 1)
    assert echoes(staying) == ["here"]
    assert server.passes() == [many[:8], ["here"]] and server.log == log
