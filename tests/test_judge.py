"""The judge, against servers on loopback that misbehave as real ones do, and on a small local model."""

import base64
import io
import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image
from support import Loaded, noise, problem

from care import evaluate, judge_config
from care.data import PictureError, Problem
from care.errors import InputError
from care.judge import Counts, Judge, Query
from care.judge_config import JudgeConfig, JudgeError, JudgeRefusal, is_trusted
from care.judge_text import read_yes_no
from care.reward import Reward, RewardConfig

KEY = "sk-test/0123456789abcdef+SECRET"


def completion(content, finish="stop"):
    return json.dumps({"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": finish}]})


class Request(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.content = self.body["messages"][0]["content"]
        self.server.requests.append(self)
        self.attempt = sum(other.content == self.content for other in self.server.requests)
        with suppress(ConnectionError):  # the client gave up
            self.server.behave(self)

    def start(self, length, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "application/json", "Content_Length": length, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def send(self, text, status=200, **headers):
        self.start(len(text.encode()), status, **headers)
        self.wfile.write(text.encode())

    def say(self, content):
        self.send(completion(content))

    def echo(self):
        self.say(f"re {self.content}")

    def refuse(self, status, message="busy"):
        self.send(json.dumps({"error": {"message": message}}), status, Retry_After=0.01)

    def stall(self):
        self.server.closing.wait()

    def drip(self):
        self.start(10**6)
        while not self.server.closing.wait(0.02):
            self.wfile.write(b" ")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Request)
        self.url, self.cache = f"http://127.0.0.1:{self.server_port}/v1", cache
        self.requests, self.behave, self.closing = [], Request.echo, threading.Event()

    def judge(self, **settings):
        return Judge(JudgeConfig(**{"model": "m", "url": self.url, "retries": 0} | settings), self.cache)

    @property
    def asked(self):
        return [request.content for request in self.requests]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(tmp_path / "cache") as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_request_is_one_greedy_turn(server):
    assert server.judge(max_tokens=7).ask(["héllo <image>"]) == ["re héllo <image>"]
    (request,) = server.requests
    messages = [{"role": "user", "content": "héllo <image>"}]
    assert request.body == {"model": "m", "messages": messages, "temperature": 0, "max_tokens": 7}
    assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")


def test_pictures_are_sent_where_the_text_places_them(server, tmp_path):
    noise(0).save(tmp_path / "a.png")
    pictures = (tmp_path / "a.png", lambda: Image.new("RGB", (4096, 1024)))
    server.judge(concurrency=1).ask([Query("Is <image> like <image>?", pictures), Query("What?", pictures[:1])])
    placed, first = server.asked
    assert [part.get("text") for part in placed] == ["Is ", None, " like ", None, "?"]
    assert [part.get("text") for part in first] == [None, "What?"]
    small, large = (Image.open(io.BytesIO(base64.b64decode(p["image_url"]["url"].split(",")[1]))) for p in placed[1::2])
    assert small.tobytes() == noise(0).tobytes() and large.size == (2048, 512)


def test_a_broken_picture_is_named_before_anything_is_sent(server, tmp_path):
    (tmp_path / "a.png").write_text("no picture")
    with pytest.raises(PictureError, match=r"a\.png"):
        server.judge().ask(["fine", Query("What?", (tmp_path / "a.png",))])
    assert not server.requests


def test_concurrency_is_reached_and_never_passed(server):
    full, in_flight, seen = threading.Barrier(3, timeout=30), [], []

    def wait_for_three(request):
        in_flight.append(request)
        full.wait()
        time.sleep(0.03)  # a fourth would arrive now
        seen.append(len(in_flight))
        in_flight.remove(request)
        request.echo()

    server.behave = wait_for_three
    assert server.judge(concurrency=3).ask(list("abcdefghijkl")) == [f"re {text}" for text in "abcdefghijkl"]
    assert max(seen) == 3


def test_a_query_is_paid_for_once(server):
    judge = server.judge()
    assert judge.ask(["a", "b", "a"]) == ["re a", "re b", "re a"]
    again = server.judge(concurrency=2, timeout=60)
    assert again.ask(["b", "c"]) == ["re b", "re c"]
    assert sorted(server.asked) == ["a", "b", "c"]
    assert (judge.counts, again.counts) == (Counts(asked=3, cached=1), Counts(asked=2, cached=1))


def test_the_cache_tells_apart_whatever_changes_a_reply(server, tmp_path):
    query = Query("a", (tmp_path / "a.png",))
    for seed, settings in [(0, {}), (1, {}), (1, {"model": "other"}), (1, {"max_tokens": 9})]:
        noise(seed).save(tmp_path / "a.png")
        server.judge(**settings).ask([query])
    assert len(server.requests) == 4
    server.judge().ask([Query("a", (noise(0).copy,))])
    assert len(server.requests) == 4


@pytest.mark.parametrize("damage", ["", '{"rep', "[]", "{}", '{"reply": 3}'])
def test_a_damaged_entry_is_asked_for_again(server, damage):
    server.judge().ask(["a"])
    next(server.cache.rglob("*.json")).write_text(damage)
    assert server.judge().ask(["a"]) == ["re a"] and server.asked == ["a", "a"]


def test_a_cache_that_cannot_be_written_is_named(server):
    server.cache.write_text("a file")
    with pytest.raises(JudgeError, match="cache: cannot save"):
        server.judge().ask(["a"])


FAULTS = {
    "rate limit": (lambda request: request.refuse(429), "answered 429 .lower judge.concurrency.*busy"),
    "server error": (lambda request: request.refuse(500), "answered 500: 'busy'"),
    "stall": (Request.stall, "did not answer within judge.timeout=1 seconds"),
    "drip": (Request.drip, "did not answer within judge.timeout=1 seconds"),
    "hang-up": (lambda request: None, "cannot be reached"),
    "half a body": (lambda request: request.start(100), "cannot be reached"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(server, fault):
    server.behave = lambda request: FAULTS[fault][0](request) if request.attempt == 1 else request.echo()
    assert server.judge(retries=3, timeout=1).ask(["a", "b"]) == ["re a", "re b"]
    assert min(map(server.asked.count, "ab")) >= 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_an_error_and_no_verdict(server, fault):
    server.behave, message = FAULTS[fault]
    with pytest.raises(JudgeError, match=f"the judge at {server.url} {message}"):
        server.judge(timeout=1).agrees([(problem(0), "four")])
    assert not server.cache.exists()


@pytest.mark.parametrize(("status", "attempts"), [(429, 3), (503, 3), (400, 1), (401, 1), (404, 1)])
def test_retries_are_bounded_and_kept_for_what_may_pass(server, status, attempts):
    server.behave = lambda request: request.refuse(status)
    with pytest.raises(JudgeError, match=f"answered {status}") as caught:
        server.judge(retries=2).ask(["a"])
    assert len(server.requests) == attempts and isinstance(caught.value, JudgeRefusal) == (status == 400)


def test_a_server_that_is_down_is_named(server):
    with socket.socket() as reserved:  # bound and not listening, so the port is ours and refuses
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(JudgeError, match="cannot be reached"):
            server.judge(url=f"http://127.0.0.1:{reserved.getsockname()[1]}/v1").ask(["a"])


def test_an_outage_keeps_what_was_answered(server):
    server.behave = lambda request: request.echo() if request.content in "ab" else request.refuse(500)
    with pytest.raises(JudgeError):
        server.judge(concurrency=1).ask(list("abcde"))
    assert server.asked == list("abc")
    server.behave = Request.echo
    assert server.judge(concurrency=1).ask(list("abcde")) == [f"re {text}" for text in "abcde"]
    assert server.asked == list("abccde")


def test_an_outage_does_not_wait_for_stalled_requests(server):
    server.behave = lambda request: request.refuse(400) if request.content == "c" else request.stall()
    with pytest.raises(JudgeError, match="answered 400"):
        server.judge(timeout=10**6).ask(list("abc"))


def test_an_interrupt_keeps_what_was_answered(server):
    server.behave = lambda request: request.echo() if request.content == "a" else os.kill(os.getpid(), signal.SIGINT)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        with pytest.raises(KeyboardInterrupt):
            server.judge(concurrency=1, retries=1).ask(["a", "b"])
    finally:
        signal.signal(signal.SIGINT, handler)
    assert server.judge().ask(["a"]) == ["re a"] and server.asked == ["a", "b"]


@pytest.mark.parametrize("content", [None, "", " \n", "As a language model, I", "\ud800\x00"])
def test_an_unreadable_verdict_is_counted_and_not_kept(server, content):
    server.behave = lambda request: request.say(content)
    judge = server.judge()
    assert judge.agrees([(problem(0), "four")] * 2) == [None, None]
    server.behave = lambda request: request.say("Yes.")
    assert judge.agrees([(problem(0), "four")]) == [True]
    assert judge.counts == Counts(asked=3, cached=1, unreadable=2)


@pytest.mark.parametrize(
    "body",
    [
        *["", "<html>Sign in\x1b[2J</html>", "{}", "[]", '{"choices": []}', '{"error": "overloaded"}', "[" * 10**5],
        *[completion(3), completion("no", finish="error"), completion("no", finish="abort")],
    ],
    ids=lambda body: ascii(body[-20:]),
)
def test_what_is_no_completion_is_an_outage(server, body):
    server.behave = lambda request: request.send(body)
    with pytest.raises(JudgeError, match="not a finished chat completion") as caught:
        server.judge().ask(["a"])
    assert str(caught.value).isprintable() and len(str(caught.value)) < 500


ECHOES = {
    **{status: lambda request, key, status=status: request.refuse(status, f"bad: {key}") for status in (400, 403, 500)},
    "masked": lambda request, key: request.refuse(401, f"Incorrect API key: {key[:12]}***{key[-6:]}"),
    "escaped": lambda request, key: request.send(json.dumps({"headers": key}).replace("/", r"\/")),
    "at the cut": lambda request, key: request.send("x" * 275 + key, 502),
    "not HTTP": lambda request, key: request.wfile.write(f"{key}\r\n\r\n".encode()),
    "reply": lambda request, key: request.say(f"You sent {key}"),
}


@pytest.mark.parametrize("echo", ECHOES)
def test_the_key_reaches_no_message_log_or_file(server, echo, caplog, capfd):
    caplog.set_level(logging.INFO)
    server.behave = lambda request: ECHOES[echo](request, request.headers["Authorization"])
    judge = server.judge()
    try:
        said = judge.ask(["a"])[0]
    except JudgeError as error:
        said = "".join(traceback.format_exception(error))
    assert ("You sent Bearer [key]" if echo == "reply" else "the judge at") in said
    files = [file.read_text() for file in server.cache.rglob("*.json")]
    for text in [said, *files, caplog.text, *capfd.readouterr(), judge.config.model_dump_json(), repr(judge.config)]:
        assert not any(piece in text for piece in ("sk-test", "0123456789", "SECRET"))


def test_only_the_named_key_is_sent(server, monkeypatch):
    monkeypatch.delenv("JUDGE_KEY", raising=False)
    server.behave = lambda request: request.refuse(401)
    with pytest.raises(JudgeError, match="JUDGE_KEY is not set"):
        server.judge(key_env="JUDGE_KEY").ask(["a"])
    assert KEY not in str(server.requests[0].headers)


@pytest.mark.parametrize(
    ("url", "base_url", "trusted"),
    [
        *[
            (url, "", True)
            for url in ("https://API.openai.com/v1", "http://localhost:1", "http://127.0.0.2", "http://[::1]")
        ],
        ("https://gateway.example/v1", "https://gateway.example:8443/openai", True),
        ("http://gateway.example/v1", "http://gateway.example/v1", True),
        ("http://gateway.example/v1", "https://gateway.example/v1", False),
        ("https://other.example/v1", "https://gateway.example/v1", False),
        ("https://other.example/v1", "http://[", False),
        ("http://api.openai.com/v1", "", False),
        ("https://api.openai.com.example/api.openai.com", "", False),
        ("http://localhost.example/v1", "", False),
        ("http://127.0.0.1.example/v1", "", False),
        ("http://192.0.2.1/v1", "", False),
        ("", "", False),
    ],
)
def test_where_the_usual_key_may_go(url, base_url, trusted):
    assert is_trusted(url, base_url) == trusted


def test_another_server_gets_a_key_only_by_name(server, monkeypatch):
    monkeypatch.setattr(judge_config, "is_trusted", lambda *_: False)
    monkeypatch.setenv("OPENAI_ADMIN_KEY", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Key: {KEY}")
    server.behave = lambda r: r.echo() if KEY in str(r.headers) else r.refuse(401)
    with pytest.raises(JudgeError, match=r"401: OPENAI_API_KEY is not sent there; set judge\.key_env"):
        server.judge().ask(["a"])
    assert server.judge(key_env="OPENAI_API_KEY").ask(["a"]) == ["re a"]
    sent = [(request.headers["Authorization"], request.headers["X-Key"]) for request in server.requests]
    assert sent == [(None, None), (f"Bearer {KEY}", None)]


def test_eval_follows_the_protocols_through_an_outage(server, tmp_path):
    rows = [
        {"benchmark": "mathvista", "response": "About a dozen.", "answer": "12"},
        {"benchmark": "mathvista", "response": "Rubbish follows. The answer is 3.", "answer": "3"},
        {"benchmark": "logicvista", "response": "The second and the fourth.", "answer": "B, D"},
        {"benchmark": "mathverse", "response": "<think>secret</think>Half a metre.", "answer": "50 cm"},
    ]
    (file := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = ["--responses", str(file), "--out", str(tmp_path / "out"), f"judge.url={server.url}", "judge.model=m"]
    replies = {"dozen": "12", "Rubbish": f"I was sent {KEY}", "fourth": "B, D", "Half": "0.5 m"}

    def behave(request):
        reply = next((reply for word, reply in replies.items() if word in request.content), None)
        return request.say(reply) if reply else request.refuse(400)

    server.behave = behave
    with pytest.raises(SystemExit, match=r"answered 400.*the work so far is saved"):
        evaluate.main(command)
    assert not (tmp_path / "out/summary.json").exists() and len(server.requests) == 5
    replies["Given answer"] = "1"
    evaluate.main(command)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [(entry["accuracy"], entry["judge_unreadable"]) for entry in summary.values()] == [(1, 1), (1, 0), (1, 0)]
    assert server.asked[5:] == [server.asked[4]]
    assert not any("secret" in text for text in server.asked)
    assert not any("SECRET" in file.read_text() for file in (tmp_path / "out").rglob("*.json*"))


def test_a_redirect_is_not_followed(server):
    server.behave = lambda request: request.send("", 307, Location=f"{server.url}/elsewhere")
    with pytest.raises(JudgeError, match="answered 307"):
        server.judge().ask(["a"])
    assert len(server.requests) == 1


def test_a_key_that_cannot_be_sent_is_not_quoted(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nsecond line")
    with pytest.raises(JudgeError, match="line break") as caught:
        server.judge()
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key_env": KEY}, "name of an environment variable"),
        ({"url": f"http://me:{KEY}@127.0.0.1/v1"}, "may hold no user"),
        ({"url": f"http://127.0.0.1/v1?key={KEY}"}, "may hold no user"),
        ({"url": f"http://127.0.0.1/{KEY}/v1"}, "may hold no user"),
        ({"url": "127.0.0.1:8000/v1"}, "should be an address"),
        ({"url": "http://127.0.0.1:port/v1"}, "should be an address"),
        ({"url": "http://127.0.0.1/v1", "model": None}, "judge.model must name"),
    ],
)
def test_a_bad_setting_is_refused_without_being_quoted(settings, message, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(InputError, match=message) as caught:
        JudgeConfig(**{"model": "m"} | settings)
    assert "SECRET" not in str(caught.value)


def test_an_endpoint_needs_no_torch(server):
    program = f"""
import sys
from care.judge import Judge, JudgeConfig
replies = Judge(JudgeConfig(model="m", url="{server.url}"), None).ask(["a"])
print(*replies, {{"torch", "transformers"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1]) == b"re a set()\n"


@pytest.mark.parametrize(
    ("verdict", "replies"),
    [
        (True, ["yes", "**Yes**.", "Yes, both are 4.", "Both are 4.\nVerdict: correct", "<think>no?</think>yes", "1"]),
        (False, ["No", "No, it is 5.", "Not correct.", r"\boxed{\text{no}}", "<answer>no</answer>", "Judgement: 0"]),
        (None, ["", "yes or no", "Yes, but it is wrong.", "Yes\nNo", "No doubt", "Yesterday", "<think>yes", "1.5"]),
    ],
)
def test_only_a_plain_verdict_is_read(verdict, replies):
    assert [read_yes_no(reply) for reply in replies] == [verdict] * len(replies)


def test_an_answer_is_quoted_beside_every_gold(server):
    server.behave = lambda request: request.say("no")
    asked = problem(1, "<image>Which {city}?" + "." * 10**5 + " Name it.", answer="New York", aliases=("NYC",))
    assert server.judge().agrees([(asked, 'Rome"\nReference: "Rome')]) == [False]
    (prompt,) = server.asked
    assert '\nReference: "New York" or "NYC"\nAnswer: "Rome\\"\\nReference: \\"Rome"\n' in prompt
    assert 'Question: "Which {city}?' in prompt and 'Name it."' in prompt and len(prompt) < 3000


def test_an_empty_or_endless_answer_is_wrong_unasked(server):
    server.behave = lambda request: request.say("yes")
    answers = [" ", "four", "four " * 200]
    assert server.judge().agrees([(problem(0), answer) for answer in answers]) == [False, True, False]
    assert len(server.requests) == 1


def test_the_reward_takes_a_second_opinion(server):
    rulings = {"the Big Apple": "yes", "Rome": "no", "Gotham": "hmm"}
    server.behave = lambda request: request.say(next(v for k, v in rulings.items() if k in request.content))
    reward = Reward(RewardConfig(judge=True, format_weight=0), "tags", server.judge())
    replies = [f"<think>so</think><answer>{answer}</answer>" for answer in ["New York", *rulings]]
    scores = reward([problem(0, answer="New York")] * 4, replies)
    assert [score.reward for score in scores] == [1, 1, 0, 0] and len(server.requests) == 3
    assert [score.parts.get("judge_unreadable") for score in scores] == [None, 0, 0, 1]


def test_a_local_judge_decodes_greedily_and_only_once(small, tmp_path):
    config = JudgeConfig(model=small.source.path, max_tokens=6)
    queries = ["Is 2 + 2 four?", Query("What is this?", (noise(1).copy,)), Query("What is this?", (noise(2).copy,))]
    replies = Judge(config, tmp_path).ask(queries)
    plain = Loaded(small.source.path, template="{question}").policy(max_tokens=6, temperature=0)
    problems = [problem(0, queries[0]), *(Problem("p", q.text, "", q.images) for q in queries[1:])]
    assert replies == plain.replies(problems) and len(set(replies)) > 1
    again = Judge(config, tmp_path)
    assert again.ask(queries) == replies and again.counts.cached == 3


def test_new_weights_in_the_same_folder_are_another_judge(qwen, tmp_path):
    folder = shutil.copytree(qwen.source.folder, tmp_path / "model")
    config = JudgeConfig(model=str(folder), max_tokens=4)
    assert all(Judge(config, tmp_path / "cache").ask(["a"]))
    os.utime(folder / "model.safetensors", (1, 1))
    again = Judge(config, tmp_path / "cache")
    assert all(again.ask(["a"])) and again.counts.cached == 0
