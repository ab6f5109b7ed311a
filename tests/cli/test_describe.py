import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from evergrow.research.language.attributes import read_attributes
from support import SECOND

KEY = "key-for-the-mock-only"
LIST = ["smooth", "bright"]


def says(content, finish_reason="stop"):
    return 200, {}, json.dumps({"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]})


GOOD = says("- smooth\n- bright")


@pytest.fixture
def server(monkeypatch):
    """Gives the replies in `script`, then good ones. None is a reply that never comes."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            mock.agent = self.headers["User-Agent"]
            mock.asked.append((self.path, self.headers["Authorization"], body))
            if (reply := mock.script.pop(0) if mock.script else GOOD) is None:
                self.rfile.read(1)  # until the client gives up
                return
            status, headers, text = reply
            self.send_response(status)
            for header in (headers | {"Content-Length": len(text)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    mock = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    mock.script, mock.asked, mock.waits = [], [], []
    mock.command = f"describe second --model any --endpoint http://127.0.0.1:{mock.server_port}/v1 --out"
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", mock.waits.append)
    threading.Thread(target=mock.serve_forever, args=[0.01]).start()
    yield mock
    mock.shutdown()
    mock.server_close()


@pytest.mark.parametrize("file", ["a.json", "a.csv"])
def test_answers_are_kept_as_they_arrive_and_only_the_rest_is_asked_again(evergrow, server, file):
    server.script = [GOOD, (401, {}, f"{KEY} is wrong")]
    status, out, err = evergrow(server.command, file)
    assert (status, "401" in err, "none yet for cyan, yellow" in err) == (1, True, True)
    assert KEY not in out + err + Path(file).read_text()
    assert server.asked[0][:2] == ("/v1/chat/completions", f"Bearer {KEY}")

    Path(file).write_text(Path(file).read_text().replace("smooth", "my own"))
    assert [evergrow(server.command, file).status for _ in range(2)] == [0, 0]
    assert [body["messages"][-1]["content"].split('"')[1] for *_, body in server.asked[2:]] == ["cyan", "yellow"]
    assert read_attributes(file).phrases == {"blue": ["my own", "bright"], "cyan": LIST, "yellow": LIST}


def test_without_a_key_none_is_sent_and_the_environment_names_no_endpoint(evergrow, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/elsewhere")
    assert evergrow(server.command, "a.json").status == 0
    assert {asked[:2] for asked in server.asked} == {("/v1/chat/completions", None)}


def test_an_endpoint_that_never_answers_is_named(evergrow, server):
    server.script = [None] * 5
    status, _, err = evergrow(server.command, "a.json", "--timeout", 0.05)
    assert (status, "no answer in 0.05 s. Raise --timeout" in err) == (2, True)


def test_a_reasoning_model_is_asked_without_what_it_refuses(evergrow, server):
    server.script = [(400, {}, "Unsupported parameter: 'max_tokens'"), (400, {}, "'temperature' does not support 0")]
    assert evergrow(server.command, "a.json").status == 0
    assert [body.keys() - {"model", "messages"} for *_, body in server.asked[2:]] == [{"max_completion_tokens"}] * 3
    assert server.agent.startswith("evergrow/")


@pytest.mark.parametrize("thoughts", [None, "<think>\n- no\n- not these\n", "<think>So.</think>\n- smooth\n- bri"])
def test_a_model_that_thinks_gets_more_tokens(evergrow, server, thoughts):
    parts = [{"type": "thinking"}, {"type": "text", "text": "- smooth\n- bright"}]
    server.script = [says(thoughts, "length"), says("- no\n- not these</think>- smooth\n- bright"), says(parts)]
    assert evergrow(server.command, "a.json").status == 0
    assert [body["max_tokens"] for *_, body in server.asked] == [400, 4000, 4000, 4000]
    assert read_attributes("a.json").phrases == dict.fromkeys(SECOND, LIST)


def test_a_model_that_only_thinks_is_named(evergrow, server):
    server.script = [says("", "length")] * 3
    status, _, err = evergrow(server.command, "a.json")
    assert (status, "16,000 tokens on thinking" in err, len(server.asked)) == (2, True, 3)


def test_passing_trouble_is_waited_out(evergrow, server):
    date = formatdate(time.time() + 60, usegmt=True)
    server.script = [(429, {"Retry-After": 7}, ""), (503, {}, ""), None, (429, {"Retry-After": date}, "")]
    assert evergrow(server.command, "a.json", "--timeout", 2).status == 0
    assert server.waits == [7, pytest.approx(1, abs=0.5), pytest.approx(2, abs=1), pytest.approx(45, abs=15)]
    assert json.loads(Path("a.json").read_text()) == dict.fromkeys(SECOND, LIST)


def test_a_bad_answer_is_asked_again_and_never_written(evergrow, server):
    server.script = [says(""), says(None), says("Well, " + "it goes on and on " * 99), says(""), GOOD]
    status, _, err = evergrow(server.command, "a.json")
    assert (status, "none yet for blue" in err) == (1, True)
    assert list(json.loads(Path("a.json").read_text())) == ["cyan", "yellow"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([(500, {}, "")] * 5, "answered 500. Try again later"),
        ([(429, {"Retry-After": 9000}, "")], "answered 429. Try again later"),
        ([(404, {}, "no such model")], "404 (no such model). Check --endpoint and --model"),
        ([(307, {"Location": "/elsewhere"}, "")], "answered 307"),
        ([(200, {}, "<html>")], "gave no chat completion"),
        ([says("")] * 9, "gave no list of attributes"),
    ],
)
def test_lasting_trouble_is_named_and_writes_nothing(evergrow, server, script, message):
    server.script = list(script)
    status, _, err = evergrow(server.command, "a.json")
    assert (status, len(server.asked), Path("a.json").exists()) == (2, len(script), False)
    assert message in err


def test_a_file_that_holds_something_else_is_left_alone(evergrow, server):
    Path("a.json").write_text('{"name": "mine"}')
    assert (evergrow(server.command, "a.json").status, server.asked) == (2, [])
    assert Path("a.json").read_text() == '{"name": "mine"}'


@pytest.mark.parametrize(
    "flags", ["--endpoint file:///a --model any", "--endpoint localhost --model any", "--endpoint x"]
)
def test_an_endpoint_needs_an_address_and_a_model(evergrow, flags):
    status, _, err = evergrow(f"describe second --out a.json {flags}")
    assert (status, "--endpoint" in err) == (2, True)


def test_a_real_local_model_writes_a_file_that_learn_takes(evergrow, small, bert):
    Path("first/red").rename("first/apple")
    Path("first/green").rename("first/bicycle")
    assert evergrow("describe first --out a.json --model HuggingFaceTB/SmolLM2-135M-Instruct").status == 0
    flags = f"--recipe convprompt --attributes a.json --set similarity_encoder={bert}"
    assert evergrow(f"learn shop first {flags}", *small).status == 0
    assert json.loads(evergrow("info shop --json").out)["tasks"][0]["attributes"] == json.loads(
        Path("a.json").read_text()
    )
