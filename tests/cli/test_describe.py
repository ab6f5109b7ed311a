"""The command `describe`, against a mock of an OpenAI-compatible API and with a real local model."""

import json
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from evergrow.research.language.attributes import read_attributes
from http_support import running
from support import SECOND

KEY = "key-for-the-mock-only"
ATTRIBUTES = ["smooth", "bright"]


class Reply(NamedTuple):
    status: int
    body: str = ""
    headers: dict | None = None


class Request(NamedTuple):
    path: str
    authorization: str | None
    user_agent: str
    body: dict

    @property
    def class_name(self):
        """The class that the request asks about, which is the only quoted text in the question."""
        return self.body["messages"][-1]["content"].split('"')[1]


def answer(content, finish_reason="stop"):
    return Reply(200, json.dumps({"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}))


GOOD_ANSWER = answer("- smooth\n- bright")
NO_REPLY = None
"""The server keeps the connection open until the client times out."""


class MockApiHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Request(self.path, self.headers["Authorization"], self.headers["User-Agent"], body))
        reply = self.server.replies.pop(0) if self.server.replies else GOOD_ANSWER
        if reply is NO_REPLY:
            self.rfile.read(1)  # blocks until the client closes the connection
            return
        self.send_response(reply.status)
        self.send_header("Content-Length", len(reply.body))
        for name, value in (reply.headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body.encode())

    def log_message(self, *args):
        pass


class MockApi(ThreadingHTTPServer):
    """Records its `requests`. It sends the queued `replies` in order, and after those only good answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockApiHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.requests = []


@pytest.fixture
def sleeps(monkeypatch):
    """The seconds that the client asked to sleep between retries. It does not really sleep."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def api(monkeypatch, sleeps):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running(MockApi()) as server:
        yield server


@pytest.fixture
def describe(evergrow, api):
    """A function that describes the classes blue, cyan and yellow through the mock API."""

    def run(*flags, file="a.json"):
        return evergrow(f"describe second --model any --endpoint {api.url}/v1 --out {file}", *flags)

    return run


@pytest.mark.parametrize("file", ["a.json", "a.csv"])
def test_answers_are_saved_as_they_arrive_and_a_second_run_asks_only_for_the_rest(describe, api, file):
    api.replies = [GOOD_ANSWER, Reply(401)]
    result = describe(file=file)
    assert result.status == 1
    assert "401" in result.err
    assert "no attributes yet for cyan, yellow" in result.err

    edited = Path(file).read_text().replace("smooth", "my own")
    Path(file).write_text(edited)
    api.requests.clear()
    assert describe(file=file).status == 0
    assert describe(file=file).status == 0  # this run has nothing left to ask
    assert [request.class_name for request in api.requests] == ["cyan", "yellow"]
    assert read_attributes(file).phrases == {"blue": ["my own", "bright"], "cyan": ATTRIBUTES, "yellow": ATTRIBUTES}


@pytest.mark.parametrize("file", ["a.json", "a.csv"])
def test_the_key_is_sent_to_the_endpoint_and_never_printed_or_saved(describe, api, file):
    api.replies = [GOOD_ANSWER, Reply(401, f"{KEY} is wrong")]
    result = describe(file=file)
    assert api.requests[0].path == "/v1/chat/completions"
    assert api.requests[0].authorization == f"Bearer {KEY}"
    assert KEY not in result.out + result.err + Path(file).read_text()


def test_other_openai_variables_supply_neither_a_key_nor_an_address(describe, api, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{api.url}/elsewhere")
    assert describe().status == 0
    assert {request.path for request in api.requests} == {"/v1/chat/completions"}
    assert {request.authorization for request in api.requests} == {None}


def test_requests_identify_evergrow(describe, api):
    describe()
    assert api.requests[0].user_agent.startswith("evergrow/")


def test_an_endpoint_that_never_replies_gives_a_timeout_error(describe, api):
    api.replies = [NO_REPLY] * 5
    result = describe("--timeout", 0.05)
    assert result.status == 2
    assert "no answer in 0.05 s. Raise --timeout" in result.err


def test_parameters_that_a_reasoning_model_refuses_are_left_out_from_then_on(describe, api):
    api.replies = [Reply(400, "Unsupported parameter: 'max_tokens'"), Reply(400, "'temperature' does not support 0")]
    assert describe().status == 0
    later_parameters = [set(request.body) for request in api.requests[2:]]
    assert later_parameters == [{"model", "messages", "max_completion_tokens"}] * 3


@pytest.mark.parametrize("truncated", [None, "<think>\n- no\n- not these\n", "<think>So.</think>\n- smooth\n- bri"])
def test_a_reasoning_model_gets_more_tokens_and_its_reasoning_is_ignored(describe, api, truncated):
    api.replies = [
        answer(truncated, finish_reason="length"),
        answer("- no\n- not these</think>- smooth\n- bright"),
        answer([{"type": "thinking"}, {"type": "text", "text": "- smooth\n- bright"}]),
    ]
    assert describe().status == 0
    assert [request.body["max_tokens"] for request in api.requests] == [400, 4000, 4000, 4000]
    assert read_attributes("a.json").phrases == dict.fromkeys(SECOND, ATTRIBUTES)


def test_a_model_that_never_finishes_reasoning_gives_an_error(describe, api):
    api.replies = [answer("", finish_reason="length")] * 3
    result = describe()
    assert result.status == 2
    assert "16,000 tokens on thinking" in result.err
    assert len(api.requests) == 3


def test_temporary_failures_are_retried_after_a_wait(describe, api, sleeps):
    in_one_minute = formatdate(time.time() + 60, usegmt=True)
    api.replies = [
        Reply(429, headers={"Retry-After": 7}),
        Reply(503),
        NO_REPLY,
        Reply(429, headers={"Retry-After": in_one_minute}),
    ]
    assert describe("--timeout", 2).status == 0
    assert sleeps == [7, pytest.approx(1, abs=0.5), pytest.approx(2, abs=1), pytest.approx(45, abs=15)]
    assert json.loads(Path("a.json").read_text()) == dict.fromkeys(SECOND, ATTRIBUTES)


def test_an_unusable_answer_is_retried_and_never_saved(describe, api):
    answers_for_blue = [answer(""), answer(None), answer("Well, " + "it goes on and on " * 99)]
    answers_for_cyan = [answer(""), GOOD_ANSWER]
    api.replies = answers_for_blue + answers_for_cyan
    result = describe()
    assert result.status == 1
    assert "no attributes yet for blue" in result.err
    assert list(json.loads(Path("a.json").read_text())) == ["cyan", "yellow"]


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([Reply(500)] * 5, "answered 500. Try again later"),
        ([Reply(429, headers={"Retry-After": 9000})], "answered 429. Try again later"),
        ([Reply(404, "no such model")], "404 (no such model). Check --endpoint and --model"),
        ([Reply(307, headers={"Location": "/elsewhere"})], "answered 307"),
        ([Reply(200, "<html>")], "gave no chat completion"),
        ([answer("")] * 9, "gave no list of attributes"),
    ],
)
def test_a_lasting_failure_is_reported_and_no_file_is_written(describe, api, replies, message):
    api.replies = list(replies)
    result = describe()
    assert result.status == 2
    assert message in result.err
    assert len(api.requests) == len(replies)
    assert not Path("a.json").exists()


def test_an_existing_file_that_is_not_an_attribute_file_is_left_alone(describe, api):
    Path("a.json").write_text('{"name": "mine"}')
    assert describe().status == 2
    assert api.requests == []
    assert Path("a.json").read_text() == '{"name": "mine"}'


@pytest.mark.parametrize(
    "flags", ["--endpoint file:///a --model any", "--endpoint localhost --model any", "--endpoint x"]
)
def test_an_endpoint_needs_an_http_address_and_a_model(evergrow, flags):
    result = evergrow(f"describe second --out a.json {flags}")
    assert result.status == 2
    assert "--endpoint" in result.err


def test_a_real_local_model_writes_a_file_that_learn_accepts(evergrow, small, bert):
    Path("first/red").rename("first/apple")
    Path("first/green").rename("first/bicycle")
    assert evergrow("describe first --out a.json --model HuggingFaceTB/SmolLM2-135M-Instruct").status == 0

    flags = f"--recipe convprompt --attributes a.json --set similarity_encoder={bert}"
    assert evergrow(f"learn shop first {flags}", *small).status == 0
    info = json.loads(evergrow("info shop --json").out)
    assert info["tasks"][0]["attributes"] == json.loads(Path("a.json").read_text())
