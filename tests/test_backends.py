"""The back ends. Whatever the code does, `fence` lets a test connect only to the servers that it started."""

import csv
import gzip
import json
import math
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError

from care.backends import BackendConfig, Backends, Document, canonical, corpus, servers
from care.backends.bm25 import Bm25
from care.backends.documents import best
from care.backends.pages import page_of
from care.backends.transport import system_resolver
from care.backends.web import MAX_REDIRECTS, Web, is_public
from care.data import DataError
from care.errors import BackendDown, InputError, ToolError

HERE = "127.0.0.1"
MAPPED = f"::ffff:{HERE}"  # the same servers, by an address that `web_of` leaves to the real guard
PASSAGES = [
    ("Io (moon)", "Io is a moon of Jupiter.\nIt has volcanoes."),
    ("Zürich", "Zürich lies on the Limmat."),
    ('"Weird Al" Yankovic', "He plays the accordion."),
    ("Io (moon)", "Galileo saw it in 1610."),
    ("Henry V", "A king of England."),
    ("Henry I", "A king of England."),
    ("東京", "東京は日本の首都です。"),
]
DOCUMENTS = [Document(*passage) for passage in PASSAGES]
ROWS = [{"title": title, "text": text} for title, text in PASSAGES]
CONTENTS = [{"id": n, "contents": '"{}"\n{}'.format(t.replace('"', '""'), x)} for n, (t, x) in enumerate(PASSAGES)]


@pytest.fixture(autouse=True)
def fence(monkeypatch, tmp_path):
    """The ports that may be connected to. No name is looked up."""
    ports, strays, connect, look_up = set(), [], socket.socket.connect, socket.getaddrinfo

    def fenced(channel, address):
        if address[0] != HERE or address[1] not in ports:
            strays.append(address)
            raise ConnectionRefusedError
        return connect(channel, address)

    monkeypatch.setattr(socket.socket, "connect", fenced)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: look_up(*a, **k, flags=socket.AI_NUMERICHOST))
    monkeypatch.setattr(servers, "FIRST_WAIT", 0.001)
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "cache"))
    yield ports
    assert not strays


@pytest.fixture
def serve(fence):
    """`answer(request)` gives (status, headers, body), or else writes to `request.wfile` itself."""
    started = []

    def start(answer, tls=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.requests.append(self)
                with suppress(OSError):
                    if reply := answer(self):
                        status, headers, body = reply
                        self.send_response_only(status)
                        for name, value in ({"Content-Length": len(body)} | headers).items():
                            self.send_header(name, value)
                        self.end_headers()
                        self.wfile.write(body)

            do_POST = do_GET

        server = ThreadingHTTPServer((HERE, 0), Handler, bind_and_activate=False)
        server.socket.bind((HERE, 0))  # its own `server_bind` would look our name up
        server.server_activate()
        server.requests, server.port = [], server.socket.getsockname()[1]
        server.url = f"http://{HERE}:{server.port}"
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        fence.add(server.port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def backends(documents=None, pictures=None, /, **keys):
    return Backends(BackendConfig(**keys), documents, pictures)


def titles(hits):
    return [hit.title for hit in hits]


def as_json(value):
    return 200, {}, json.dumps(value).encode()


def dripping(start):
    def answer(request):
        request.wfile.write(start)
        while True:  # until the client hangs up
            request.wfile.write(b"x")
            time.sleep(0.02)

    return answer


# The corpus


def test_every_format_gives_the_same_corpus(tmp_path):
    (tmp_path / "list.json").write_text(json.dumps(ROWS, ensure_ascii=False), encoding="utf-8-sig")
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("Title", "Text"), *PASSAGES])
    lines(tmp_path / "contents.jsonl", CONTENTS)
    lines(tmp_path / "both.jsonl", [{"title": title, "contents": f"{title}\n{text}"} for title, text in PASSAGES])
    for name in ("list.json", "rows.csv", "contents.jsonl", "both.jsonl"):
        read = backends(corpus=str(tmp_path / name))
        assert list(read.corpus) == DOCUMENTS
        assert read.fingerprints == backends(DOCUMENTS).fingerprints


def test_the_fingerprint_notices_any_change():
    title, text = PASSAGES[0]
    firsts = [(title, text), (title, text + "!"), (title + "!", text), (title, text, "own:url")]
    corpora = [[Document(*first), *DOCUMENTS[1:]] for first in firsts] + [DOCUMENTS[::-1], DOCUMENTS[:-1]]
    assert len({backends(documents).fingerprints["corpus"] for documents in corpora}) == len(corpora)


def test_contents_without_a_title_stay_text(tmp_path):
    texts = ["One line only.", "long " * 50 + "\nsecond line"]
    read = backends(corpus=lines(tmp_path / "c.jsonl", [{"contents": text} for text in texts]))
    assert [(document.title, document.text) for document in read.corpus] == [("", text) for text in texts]
    assert [read.open(document.url).text for document in read.corpus] == texts


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"body": "x"}, "'text' is missing"),
        ({"text": " "}, "'text' is empty"),
        ({"text": ["a"]}, "must be text"),
        ({"contents": "\ud800"}, "surrogate"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    with pytest.raises(DataError, match=f"c.jsonl, line 2: .*{cause}"):
        backends(corpus=lines(tmp_path / "c.jsonl", [ROWS[0], row]))


def test_urls():
    assert [document.url for document in DOCUMENTS[:3]] == [
        "corpus://Io_%28moon%29",
        "corpus://Zürich",
        "corpus://%22Weird_Al%22_Yankovic",
    ]
    assert Document("C++", "x").url != Document("C", "x").url
    assert Document("T", "x", " https://site.test/a b ").url == "https://site.test/a%20b"


@given(st.text(), st.text())
def test_a_url_survives_being_cited(title, text):
    url = Document(title, text).url
    assert canonical(url) == url and url.split() == [url]
    assert not set(url.removeprefix("corpus://")) & set("()[]<>\"'\\.,")


def test_scores_follow_the_formula():
    documents = [Document("", "apple apple pear"), Document("", "pear")]
    [hit] = backends(documents).search("the apple")
    assert hit.score == pytest.approx(math.log(1 + 1.5 / 1.5) * 2 / (2 + 1.5 * (0.25 + 0.75 * 3 / 2)))


@pytest.mark.parametrize(
    ("query", "first"),
    [("ZURICH?", "Zürich"), ("henry i", "Henry I"), ("首都", "東京"), ("volcanoes\ud800", "Io (moon)")],
)
def test_search_finds(query, first):
    assert backends(DOCUMENTS).search(query)[0].title == first


@pytest.mark.parametrize("query", ["unheard", "the of", "?!"])
def test_what_shares_no_word_is_not_found(query):
    assert backends(DOCUMENTS).search(query) == []


def test_ties_go_to_the_earlier_passage():
    documents = [Document(f"t{n}", "same same" if n == 400 else "same words") for n in range(500)]
    assert titles(backends(documents, top_k=4).search("same")) == ["t400", "t0", "t1", "t2"]


@given(st.lists(st.integers(0, 3), max_size=40), st.integers(1, 50))
def test_best_is_a_stable_sort(scores, count):
    assert best(np.array(scores, np.float32), count) == sorted(range(len(scores)), key=lambda n: -scores[n])[:count]


def test_a_snippet_shows_the_query():
    [hit] = backends([Document("T", "filler " * 900 + "the needle is here " + "filler " * 900)]).search("needle")
    assert "needle" in hit.text and len(hit.text) <= 1004
    assert set(hit.text.split()) == {"…", "filler", "the", "needle", "is", "here"}


@pytest.mark.parametrize(("query", "cause"), [(" \0", "empty"), (["a"], "must be text"), ("a" * 1001, "limit")])
def test_a_bad_query_is_the_models_to_mend(query, cause):
    with pytest.raises(ToolError, match=cause):
        backends(DOCUMENTS).search(query)


def test_hop_questions_find_their_paragraphs(real_data):
    found, musique = [], backends(corpus=str(real_data / "multihop/musique_train_corpus.json"), snippet_chars=10_000)
    for row in json.loads((real_data / "multihop/musique_train.json").read_text()):
        for hop in (hops := row["question_decomposition"]):
            question = hop["question"]
            for number, earlier in enumerate(hops, 1):
                question = question.replace(f"#{number}", earlier["answer"])
            gold = next(part for part in row["paragraphs"] if part["idx"] == hop["paragraph_support_idx"])
            found.append(Document("", gold["paragraph_text"]).text in [hit.text for hit in musique.search(question)])
    assert np.mean(found) > 0.8


# The cache


@pytest.fixture
def large(monkeypatch, tmp_path):
    """A file that counts as large, and a list of the times that an index was built."""
    builds, built = [], Bm25._built
    monkeypatch.setattr(corpus, "LARGE", 0)
    monkeypatch.setattr(Bm25, "_built", lambda self: builds.append(1) or built(self))
    return SimpleNamespace(file=lines(tmp_path / "c.jsonl", ROWS), builds=builds, cache=tmp_path / "cache")


def test_a_cached_corpus_is_built_once_and_answers_alike(large):
    queries = ["king", "moon Galileo", "Limmat"] * 20
    expected = [*map(backends(DOCUMENTS).search, queries)]
    backends(corpus=large.file)
    cached = backends(corpus=shutil.copy(large.file, large.file.replace("c.jsonl", "moved.jsonl")))
    assert len(large.builds) == 2 and cached.fingerprints == backends(DOCUMENTS).fingerprints
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(cached.search, queries)) == expected


def test_an_edit_that_keeps_size_and_date_is_noticed(large):
    backends(corpus=large.file)
    file, before = Path(large.file), Path(large.file).stat()
    file.write_text(file.read_text().replace("Limmat", "Danube"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert titles(backends(corpus=large.file).search("Danube")) == ["Zürich"]


def test_a_damaged_cache_is_built_again(large):
    expected = backends(corpus=large.file).search("king")
    files = list(large.cache.glob("**/built/*"))
    assert {file.suffix for file in files} == {".npy", ".json", ".sqlite"}
    for file in files:
        for damage in (Path.unlink, lambda file: file.write_bytes(bytes(file.stat().st_size))):
            damage(file)
            assert backends(corpus=large.file).search("king") == expected


def test_a_build_that_fails_leaves_no_cache(large):
    lines(Path(large.file), [*ROWS, {"id": 1}])
    with pytest.raises(DataError, match="line 8"):
        backends(corpus=large.file)
    assert not list(large.cache.glob("**/*.sqlite"))


def test_a_cache_that_cannot_be_written_is_named(large):
    large.cache.write_text("a file in the way")
    with pytest.raises(DataError, match="HF_ASSETS_CACHE"):
        backends(corpus=large.file)


def test_of_several_ranks_one_builds_and_none_imports_torch(large):
    program = """
import sys, time
from care.backends import BackendConfig, Backends, bm25, corpus
corpus.LARGE, built = 0, bm25.Bm25._built
bm25.Bm25._built = lambda self: print("built") or time.sleep(1) or built(self)
print(Backends(BackendConfig(corpus=sys.argv[1])).search("king")[0].url, "torch" in sys.modules)
"""
    ranks = [subprocess.Popen([sys.executable, "-c", program, large.file], stdout=subprocess.PIPE) for _ in range(3)]
    said = b"".join(rank.communicate()[0] for rank in ranks).decode().splitlines()
    assert sorted(said) == ["built", *["corpus://Henry_V False"] * 3]


# open and find


def test_open_joins_the_passages_of_a_page():
    local = backends(DOCUMENTS)
    page = local.open(local.search("Galileo")[0].url)
    assert page == ("corpus://Io_%28moon%29", "Io (moon)", f"{PASSAGES[0][1]}\n\n{PASSAGES[3][1]}", 1, 1)
    assert local.open(" corpus://Io (moon)") == page


@given(st.text("ab. \n", max_size=300), st.integers(20, 60))
def test_pages_hold_all_of_the_text(text, size):
    document = Document("T", text)
    pages = [page_of(document, number + 1, size).text for number in range(page_of(document, 1, size).pages)]
    assert "".join("".join(pages).split()) == "".join(text.split()) and max(map(len, pages)) <= size


@pytest.mark.parametrize("page", [0, -1, 2, "1", True, 1.0])
def test_a_page_that_is_not_there(page):
    with pytest.raises(ToolError, match="from 1 to 1"):
        backends(DOCUMENTS).open("corpus://Henry_V", page)


def test_find_is_literal_and_names_the_page():
    text = "".join(f"{'filler ' * 60}Price (a+b)\tis {n}. " for n in range(4))
    local = backends([Document("T", text)], page_chars=500, top_k=3)
    found = local.find("corpus://T", "price (A+B)  is")
    assert found.total == 4 and len(found.matches) == 3
    for n, match in enumerate(found.matches):
        assert f"is {n}." in match.text and f"is {n}." in local.open("corpus://T", match.page).text
    assert local.find("corpus://T", ".*")[2:] == ([], 0)


def test_accents_and_spaces_are_found_however_they_are_saved():
    assert Document("Zu\u0308rich", "Zu\u0308rich\xa0lies on the Limmat.\0") == DOCUMENTS[1]
    assert backends(DOCUMENTS).find("corpus://Zu\u0308rich", "zu\u0308rich\xa0lies").total == 1


def test_by_default_nothing_but_the_corpus_opens(serve, tmp_path):
    server, file = serve(lambda request: html("hello")), tmp_path / "notes.txt"
    file.write_text("notes")
    for url in (server.url, str(file), file.as_uri(), "corpus://Nobody", "' OR 1=1 --", "\ud800x"):
        with pytest.raises(ToolError, match=r"no (local )?page"):
            backends(DOCUMENTS).open(url)
    assert backends([Document("T", "held", server.url)], open_web=True).open(server.url).text == "held"
    assert not server.requests


# Servers


def retrieve(request):
    asked = json.loads(request.body)
    passages = [[{"contents": f'"{query}"\nabout {query}'}, *CONTENTS, {"contents": ""}] for query in asked["queries"]]
    return as_json({"result": [[{"document": d, "score": 0.5} for d in found[: asked["topk"]]] for found in passages]})


@pytest.mark.parametrize("route", ["", "/", "/retrieve"])
def test_the_retriever(serve, tmp_path, route):
    server, query = serve(retrieve), 'a", "topk": 9 \\'
    remote = backends(search="retriever", url=server.url + route, top_k=2, corpus=lines(tmp_path / "c.jsonl", CONTENTS))
    assert not server.requests
    hit = remote.search(query)[1]
    assert hit == (DOCUMENTS[0].url, *PASSAGES[0], 0.5) and "Galileo" in remote.open(hit.url).text
    [request] = server.requests
    assert request.requestline.startswith("POST /retrieve ") and request.headers["Content-Type"] == "application/json"
    assert json.loads(request.body) == {"queries": [query], "topk": 2, "return_scores": True}


@pytest.mark.parametrize("is_up", [True, False])
def test_queries_that_wait_go_as_one_batch(serve, is_up):
    def answer(request):
        while len(server.requests) == 1 and len(json.loads(request.body)["queries"]) + len(retriever._waiting) < 12:
            time.sleep(0.005)
        return retrieve(request) if is_up else (500, {}, b"")

    server = serve(answer)
    retriever = servers.Retriever(server.url, timeout=60, retries=0)
    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(retriever.search, f"q{n}", n % 9 + 1) for n in range(12)]
    assert len(server.requests) <= 2
    if is_up:
        assert [(call.result()[0].title, len(call.result())) for call in calls] == [
            (f"q{n}", n % 9 + 1) for n in range(12)
        ]
    else:
        assert all(isinstance(call.exception(), BackendDown) for call in calls)


def test_a_passing_fault_is_retried_after_the_wait_that_it_asks_for(serve, monkeypatch):
    faults, waits = [(503, {}, b""), None, (429, {"Retry-After": "7"}, b""), (200, {"Content-Length": 99}, b"{")], []
    monkeypatch.setattr(servers, "time", SimpleNamespace(sleep=waits.append, monotonic=time.monotonic))
    server = serve(lambda request: faults.pop(0) if faults else retrieve(request))
    assert backends(search="retriever", url=server.url).search("q")[0].title == "q"
    assert len(waits) == 4 and waits[2] == 7 and waits[0] < waits[1] < waits[3]


@pytest.mark.parametrize("search", ["retriever", "searxng"])
@pytest.mark.parametrize(
    ("reply", "cause", "attempts"),
    [
        ((500, {}, b""), "answered 500", 3),
        (None, "cannot be reached", 3),
        ((403, {}, b""), "answered 403", 1),
        ((307, {"Location": "/elsewhere"}, b""), "answered 307", 1),
        ((200, {}, b"<html>"), "not a reply", 1),
        (as_json({"result": [], "results": [7]}), "not a reply", 1),
    ],
)
def test_an_outage_is_never_an_empty_result(serve, search, reply, cause, attempts):
    server = serve(lambda request: reply)
    with pytest.raises(BackendDown, match=f"{server.url}.* {cause}"):
        backends(search=search, url=server.url, retries=2).check()
    assert len(server.requests) == attempts


def test_a_server_that_drips_is_down(serve):
    server = serve(dripping(b"HTTP/1.1 200 OK\r\n\r\n"))
    with pytest.raises(BackendDown, match="in time"):
        backends(search="retriever", url=server.url, retries=0, timeout=0.2).check()


def test_searxng(serve):
    results = [{"url": None}, *({"url": f"https://site.test/{n}", "title": "T\ud800", "score": 2} for n in range(9))]
    server = serve(lambda request: as_json({"results": results, "unresponsive_engines": [["one", "timeout"]]}))
    remote = backends(search="searxng", url=f"{server.url}/searx", top_k=2)
    assert remote.search("!!g :fr <3 !! Yahoo! a&format=csv\r\n#é") == [
        (f"https://site.test/{n}", "T", "", 2) for n in (0, 1)
    ]
    assert remote.search("!!") == []
    [request] = server.requests
    assert request.path == "/searx/search"
    assert parse_qs(request.body.decode()) == {"q": ["g fr 3 Yahoo! a&format=csv #é"], "format": ["json"]}


def test_searxng_whose_engines_all_fail_is_told_from_a_query_with_no_results(serve):
    def answer(request):
        found = working if b"nonsense" not in request.body else []
        return as_json({"results": found, "unresponsive_engines": [["one", "CAPTCHA"]]})

    working, remote = [{"url": "https://site.test"}], backends(search="searxng", url=serve(answer).url, retries=1)
    assert remote.search("nonsense") == []
    working.clear()
    with pytest.raises(BackendDown, match="CAPTCHA"):
        remote.search("nonsense")


# The web


def html(text, **headers):
    return 200, {"Content-Type": "text/html"} | headers, text.encode() if isinstance(text, str) else text


def web_of(site, inner=None, timeout=20, max_bytes=1 << 20):
    """`site` stands for the public web. Any other name leads to `inner`, by an address that the real guard judges."""

    def resolve(host, port):
        return [(HERE, site.port)] if host.endswith("site.test") else [(MAPPED, inner.port)]

    return Web(timeout, max_bytes, resolve, lambda address: address == HERE or is_public(address))


def test_which_addresses_are_public():
    """This only sorts text; nothing is connected to."""
    v4 = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.200 198.18.0.1"
    v4 += " 192.0.2.1 224.0.1.1 240.0.0.1 255.255.255.255"
    v6 = ":: ::1 fe80::1 fe80::1%lo fc00::1 fd12::1 fec0::1 ff0e::1 2001:db8::1 2001::1 2002:7f00:1::"
    v6 += " 64:ff9b:1::1 3fff::1"
    forms = ["{}", "::ffff:{}", "64:ff9b::{}", "::{}", "::ffff:0:{}"]
    assert not [*filter(is_public, [*(form.format(address) for form in forms for address in v4.split()), *v6.split()])]
    assert all(map(is_public, [*(form.format("172.32.0.1") for form in forms[:3]), "2a00::1"]))


@pytest.mark.parametrize("host", [HERE, "2130706433", "0x7f.1", "127.1"])
def test_the_guard_as_a_config_sets_it_up(serve, host):
    server = serve(lambda request: html("inside"))
    assert system_resolver(host, server.port) == [(HERE, server.port)]
    with pytest.raises(ToolError, match="not at a public address"):
        backends(DOCUMENTS, open_web=True).open(f"http://{host}:{server.port}/")
    assert not server.requests


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://inner.test/", "public address"),
        ("http://inner.test\\@site.test/", "public address"),
        (f"http://[{MAPPED}]/", "public address"),
        ("http://site.test:8000/", "port"),
        ("http://me:word@site.test/", "password"),
        ("file:///notes.txt", "http"),
        ("ftp://site.test/", "http"),
        ("http://[site.test/", "valid|malformed"),
    ],
)
def test_what_is_refused_is_refused_after_a_redirect_too(serve, url, cause):
    site, inner = serve(lambda request: (302, {"Location": url}, b"")), serve(lambda request: html("inside"))
    for asked in (url, "http://site.test/"):
        with pytest.raises(ToolError, match=cause):
            web_of(site, inner).page(asked)
    assert len(site.requests) == 1 and not inner.requests


def test_a_name_is_looked_up_once_and_all_its_addresses_count(serve):
    site, inner = serve(lambda request: html("outside")), serve(lambda request: html("inside"))
    answers = [[(HERE, site.port)], [(HERE, site.port), (MAPPED, inner.port)]]
    web = Web(20, 1000, resolve=lambda host, port: answers.pop(0), is_allowed=HERE.__eq__)
    assert web.page("http://site.test/a").text == "outside" and len(answers) == 1
    with pytest.raises(ToolError, match="public address"):
        web.page("http://site.test/b")
    assert len(site.requests) == 1 and not inner.requests


def test_the_next_address_is_tried(serve, fence):
    site = serve(lambda request: html("outside"))
    with socket.socket() as deaf:
        deaf.bind((HERE, 0))
        fence.add(deaf.getsockname()[1])
        web = Web(20, 1000, resolve=lambda host, port: [deaf.getsockname(), (HERE, site.port)], is_allowed=HERE.__eq__)
        assert web.page("http://site.test/").text == "outside"


def test_no_proxy_no_credentials_and_the_url_stays_text(serve, monkeypatch, tmp_path):
    moved = 301, {"Location": "/é".encode().decode("latin-1"), "Set-Cookie": "a=b"}, b""
    site, proxy = serve(lambda request: html("x") if request.path == "/%C3%A9" else moved), serve(lambda request: None)
    (tmp_path / "netrc").write_text("default login me password word")
    for name, value in {
        "http_proxy": proxy.url,
        "ALL_PROXY": proxy.url,
        "no_proxy": "",
        "NETRC": tmp_path / "netrc",
    }.items():
        monkeypatch.setenv(name, str(value))
    assert web_of(site).page("http://site.test/a b\r\nX: y?q=é#part").text == "x"
    assert site.requests[0].path == "/a%20b%0D%0AX:%20y?q=%C3%A9" and not proxy.requests
    for request in site.requests:
        assert set(request.headers) == {"Host", "User-Agent", "Accept-Encoding", "Connection"}
        assert request.headers["Host"] == "site.test"


def test_html_becomes_text_and_is_fetched_once(serve):
    page = "<meta charset=koi8-r><title>Да</title><style>p{}</style>"
    page += "<h1>Head</h1><script>no</script><p>A &amp; <b>B</b><!--no-->."
    site = serve(lambda request: html(gzip.compress(page.encode("koi8-r")), **{"Content-Encoding": "gzip"}))
    web = web_of(site)
    assert web.page("http://site.test/") == Document("Да", "Head\n\nA & B.", "http://site.test/")
    assert web.page("http://site.test/#part").title == "Да" and len(site.requests) == 1


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (html(""), ""),
        (html("<!-- only -->"), ""),
        (html("<font>" * 500 + "deep"), "deep"),
        (html("<?xml version='1.0' encoding='utf-8'?><p>é\x1b\0"), "é"),
        (html("é", **{"Content-Type": "text/html; charset=zlib"}), "é"),
        (html("a <b> c", **{"Content-Type": "text/plain"}), "a <b> c"),
    ],
)
def test_odd_pages(serve, reply, text):
    assert web_of(serve(lambda request: reply)).page("http://site.test/").text == text


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, {}, b""), "404"),
        ((302, {"Location": "/again"}, b""), "redirects"),
        (html("x" * 1001), "limit of 1,000"),
        (html("x", **{"Content-Length": 9}), "unfinished"),
        (html("x", **{"Content-Type": "application/pdf"}), "neither"),
        (html("no gzip", **{"Content-Encoding": "gzip"}), "malformed"),
        (html("x", **{"Content-Encoding": "br"}), "compressed"),
    ],
)
def test_a_page_that_fails_is_an_observation(serve, reply, cause):
    site = serve(lambda request: reply)
    with pytest.raises(ToolError, match=cause):
        web_of(site, max_bytes=1000).page("http://site.test/")
    assert len(site.requests) == (MAX_REDIRECTS + 1 if cause == "redirects" else 1)


def test_a_page_is_not_decompressed_past_the_limit(serve):
    reply = html(gzip.compress(bytes(32 << 20)), **{"Content-Encoding": "gzip"})
    web = web_of(serve(lambda request: reply), max_bytes=100_000)
    tracemalloc.start()
    try:
        with pytest.raises(ToolError, match="limit"):
            web.page("http://site.test/")
        assert len(reply[2]) < 100_000 and tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_the_deadline_is_for_the_whole_page(serve, start):
    with pytest.raises(ToolError, match="in time"):
        web_of(serve(dripping(start)), timeout=0.2).page("http://site.test/")


def test_the_deadline_covers_look_ups_and_redirects(serve):
    over = threading.Event()
    with pytest.raises(ToolError, match="in time"):
        Web(0.1, 1000, resolve=lambda host, port: over.wait() and []).page("http://site.test/")
    over.set()
    slow = serve(lambda request: time.sleep(0.1) or (302, {"Location": "/again"}, b""))
    with pytest.raises(ToolError, match="in time"):
        web_of(slow, timeout=0.35).page("http://site.test/")


def test_the_deadline_covers_making_text(serve, monkeypatch, tmp_path):
    (tmp_path / "stuck.py").write_text("import time; time.sleep(60)")
    monkeypatch.setattr("care.backends.web._CONVERTER", tmp_path / "stuck.py")
    with pytest.raises(ToolError, match="in time"):
        web_of(serve(lambda request: html("x")), timeout=0.5).page("http://site.test/")


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_a_certificate_is_checked_against_the_name(serve, monkeypatch, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=x"
    )
    subprocess.run([*command.split(), "-addext", "subjectAltName=DNS:site.test"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    site = serve(
        lambda request: html("safe") if request.path == "/" else dripping(b"HTTP/1.1 200 OK\r\n\r\n")(request), tls
    )
    with pytest.raises(ToolError, match="CERTIFICATE_VERIFY_FAILED"):
        web_of(site).page("https://site.test/")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert web_of(site).page("https://site.test/").text == "safe"
    with pytest.raises(ToolError, match="mismatch"):
        web_of(site).page("https://other.site.test/")
    with pytest.raises(ToolError, match="in time"):
        web_of(site, timeout=0.5).page("https://site.test/slow")


# Pictures


def colours(images):
    return [image.getpixel((0, 0)) for image in images]


def swatch(colour):
    return Image.new("RGB", (8, 8), colour)


@pytest.fixture
def gallery(tmp_path):
    for colour in ("red", "orange", "blue"):
        swatch(colour).save(tmp_path / f"{colour}.png")
    rows = [
        {"title": "Sea", "image": "blue.png"},
        {"title": "Fire", "text": "It is hot.", "images": ["orange.png", "red.png"]},
        {"title": "Air", "text": "It has no picture."},
        {"title": "Rose", "image": "red.png"},
    ]
    return lines(tmp_path / "pictures.jsonl", rows)


def test_image_search(gallery):
    local = backends(DOCUMENTS, pictures=gallery)
    local.index_pictures(colours)
    hits = local.search_picture(swatch((9, 0, 0)))
    assert [(hit.title, hit.score) for hit in hits] == [("Fire", 1), ("Rose", 1), ("Sea", 0)]
    assert local.open(hits[0].url).text == "It is hot."
    with pytest.raises(ToolError, match="empty"):
        local.search_picture(swatch("red").crop((2, 2, 2, 4)))


def test_image_search_among_drawings():
    drawings = [(Document(f"t{n}", ""), lambda n=n: swatch((n * 6, 255 - n * 6, 0))) for n in range(40)]
    local = backends(DOCUMENTS, drawings, top_k=1)
    local.index_pictures(colours)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda drawing: local.search_picture(drawing[1]())[0].title, drawings)
    assert list(found) == [document.title for document, _ in drawings]


def test_image_search_by_a_towers_features(gallery, qwen):
    def features(images):
        tokens = qwen.model.tower([qwen.chat.picture(image) for image in images])
        return [part.detach().float().mean(0).cpu().numpy() for part in tokens]

    local = backends(DOCUMENTS, pictures=gallery)
    local.index_pictures(features)
    assert [local.search_picture(swatch(colour))[0].title for colour in ("#0808f0", "#f00808")] == ["Sea", "Fire"]


def test_features_are_cached_by_pictures_and_key(gallery, tmp_path):
    def indexed(key):
        calls, local = [], backends(DOCUMENTS, pictures=gallery)
        local.index_pictures(lambda images: calls.append(1) or colours(images), key)
        return len(calls), local.search_picture(swatch("blue"))[0].title, local.fingerprints["pictures"]

    first = indexed("a")
    assert first[:2] == (1, "Sea") and indexed("a") == (0, *first[1:]) and indexed("b") == first
    swatch("green").save(tmp_path / "blue.png")
    assert indexed("a")[0] == 1 and indexed("a")[2] != first[2]


@pytest.mark.parametrize("features", [lambda images: [[math.nan]] * len(images), lambda images: [[1.0]]])
def test_features_that_are_no_use_stop_the_run(gallery, features):
    with pytest.raises(BackendDown, match="one finite vector"):
        backends(DOCUMENTS, pictures=gallery).index_pictures(features)


def test_a_collection_that_is_wrong_is_named(gallery, tmp_path):
    (tmp_path / "red.png").unlink()
    with pytest.raises(DataError, match=r"line 2: .*red\.png does not exist"):
        backends(DOCUMENTS, pictures=gallery)
    with pytest.raises(DataError, match="no row has a picture"):
        backends(DOCUMENTS, pictures=lines(tmp_path / "c.jsonl", ROWS))


# The config


@pytest.mark.parametrize("keys", [{"search": "retriever"}, {"search": "searxng", "url": "host:1"}, {"url": "http://x"}])
def test_a_server_needs_both_keys(keys):
    with pytest.raises(ValidationError, match="url"):
        BackendConfig(**keys)


def test_a_password_in_the_url_is_refused_and_not_shown():
    with pytest.raises(InputError) as refusal:
        BackendConfig(search="searxng", url="http://me:hunter2@site.test")
    assert "hunter2" not in str(refusal.value)


def test_the_corpus_comes_from_one_place():
    with pytest.raises(InputError, match="nothing to search"):
        backends()
    with pytest.raises(InputError, match="its own corpus"):
        backends(DOCUMENTS, corpus="c.jsonl")
