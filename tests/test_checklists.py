"""Checklists: read from a user's rows, carried through `care-data`, and written by a judge."""

import csv
import io
import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
import test_judge
from data_support import embedded, png, write
from hypothesis import given
from hypothesis import strategies as st
from test_data_command import lines, refused

from care.curation.annotate import Unfit
from care.curation.checklists import CHECKLISTS
from care.data import Check, DataError, Problem, fingerprint, image_bytes, load_problems
from care.data.checklist import MAX_CHECKS
from care.data_command import main

server = test_judge.server  # its fixture
ROOT = Path(__file__).parents[1]
CHECKS = (Check("How many bars, in all?", "4"), Check('Is "Q1" the tallest?', "no"))
QUESTIONS, ANSWERS = map(list, zip(*CHECKS, strict=True))
ITEMS = [check._asdict() for check in CHECKS]


def tags(letter, texts):
    return "".join(f"<{letter}{n}>{text}</{letter}{n}>" for n, text in enumerate(texts, 1))


def reply(*pairs):
    return "\n".join(f"<q{n}>{q}</q{n}> <a{n}>{a}</a{n}>" for n, (q, a) in enumerate(pairs, 1))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(fields, suffix="jsonl", options=""):
    """A row with these fields, after one without."""
    rows = [{"question": "Bare?", "answer": "0", **dict.fromkeys(fields)}, {"question": "Q?", "answer": "1", **fields}]
    if suffix == "csv":  # a list is spelled as pandas does
        table = csv.DictWriter(text := io.StringIO(), list(rows[0]))
        table.writeheader()
        table.writerows(rows)
        rows = text.getvalue()
    bare, problem = load_problems(f"{write(Path(f'rows.{suffix}'), rows)}{options}", "train")
    assert bare.checklist == ()
    return problem


SHAPES = {
    "items": {"checklist": ITEMS},
    "other keys": {"Checklist": [{"Q": q, "A": a, "skill": "counting"} for q, a in CHECKS]},
    "pairs": {"checklist": [tuple(check) for check in CHECKS]},
    "mapping": {"checklist": dict(CHECKS)},
    "lists": {"checklist": {"question": QUESTIONS, "answer": ANSWERS}},
    "JSON in a cell": {"checklist": json.dumps(ITEMS)},
    "tags": {"checklist": reply(*CHECKS)},
    "two columns": {"checklist": QUESTIONS, "checklist_answers": ANSWERS},
    "the authors'": {"probe_problem": "<image>" + tags("q", QUESTIONS), "probe_answer": tags("a", ANSWERS)},
    "by number": {
        "probe_problem": f"Answer these.\n<Q10> {QUESTIONS[1]} </Q10>,\n<q2><image>\n{QUESTIONS[0]}</ q2>",
        "probe_answer": "<a2>\\boxed{4}</a2><a10>no</a10>",
    },
}


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_checklist(shape, suffix):
    problem = loaded(SHAPES[shape], suffix)
    assert (problem.checklist, problem.extra, problem.row["checklist"]) == (CHECKS, {}, ITEMS)


def test_a_parquet_map_is_a_checklist():
    column = pa.array([list(CHECKS)], pa.map_(pa.string(), pa.string()))
    write(Path("rows.parquet"), pa.table({"question": ["Q?"], "answer": ["1"], "checklist": column}))
    assert load_problems("rows.parquet", "train")[0].checklist == CHECKS


def test_the_authors_rows_may_have_one_untagged_question():
    row = {"problem": "<image>Find x.", "answer": "5", "images": [embedded()]}
    write(Path("rows.parquet"), [row | {"probe_problem": "<image>How long is AB?", "probe_answer": "\\boxed{3}"}])
    assert load_problems("rows.parquet", "train")[0].checklist == (("How long is AB?", "3"),)


def test_numbers_keep_their_spelling():
    write(Path("rows.jsonl"), '{"question": "Q?", "answer": 1, "checklist": [["A?", 0.10], ["B?", 0], ["C?", false]]}')
    assert [check.answer for check in load_problems("rows.jsonl", "train")[0].checklist] == ["0.10", "0", "False"]


def test_the_column_map_names_a_checklist_or_none():
    cells = {"q1": QUESTIONS[0], "a1": "4", "q2": "", "a2": "", "q3": QUESTIONS[1], "a3": "no"}
    assert loaded(cells, "csv", ",checklist=q1|q2|q3,checklist_answers=a1|a2|a3").checklist == CHECKS
    assert loaded({"meta": {"probes": ITEMS}}, options=",checklist=meta.probes").checklist == CHECKS
    for shape in ("items", "two columns", "the authors'"):
        ignored = loaded(SHAPES[shape], options=",checklist=")
        assert (ignored.checklist, ignored.extra) == ((), SHAPES[shape])


def test_our_column_is_not_paired_with_the_authors_answers():
    problem = loaded({"checklist": [["Is it red?", "yes"]]} | SHAPES["the authors'"])
    assert (problem.checklist, problem.extra) == ((("Is it red?", "yes"),), SHAPES["the authors'"])


def probes(questions, answers):
    return {"probe_problem": questions, "probe_answer": answers}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"checklist": [ITEMS[0], {"question": "Why?"}]}, "'checklist': item 2 has no answer"),
        ({"checklist": [{"question": " ", "answer": "4"}]}, "item 1 has no question"),
        ({"checklist": {"Is it red?": None}}, "item 1 has no answer"),
        ({"checklist": [["Is it red?", ["yes", "no"]]]}, "the answer of item 1 must be text"),
        ({"checklist": QUESTIONS}, "item 1 is not a question with its answer"),
        ({"checklist": [ITEMS[0], None]}, "item 2 is not a question with its answer"),
        ({"checklist": [{"prompt": "How many?", "gold": "4"}]}, "item 1 is not a question with its answer"),
        ({"checklist": {"q1": "How many?", "a1": "4"}}, "item 1 is not a question with its answer"),
        ({"checklist": json.dumps(ITEMS)[:-9]}, "it is not valid JSON"),
        ({"checklist": QUESTIONS, "checklist_answers": ["4"]}, "item 2 has no answer"),
        ({"checklist": ITEMS[:1] * (MAX_CHECKS + 1)}, "33 items, and the limit is 32"),
        (probes(tags("q", QUESTIONS), "<a1>4</a1><a3>no</a3>"), "'probe_answer': item 2 has no answer"),
        (probes("<q1>A?</q1>", tags("a", ANSWERS)), "item 2 has no question"),
        (probes("<q1><image></q1>", "<a1>4</a1>"), "item 1 has no question"),
        (probes("<q1>A?</q1>", "<a1>4</a1><a1>5</a1>"), "<a1> appears twice"),
        (probes("<q1>A?<q2>B?</q2>", tags("a", ANSWERS)), "<q1> is not closed by </q1>"),
        (probes("A?</q1>", "<a1>4</a1>"), "</q1> closes nothing"),
        (probes("<a1>4</a1>", "<q1>A?</q1>"), "'probe_answer' has no <a1>"),
        (probes("<q1>A?</q1>", ""), "item 1 has no answer"),
        (probes("", "<a1>4</a1>"), "item 1 has no question"),
        ({"probe_answer": "<a1>4</a1>"}, "answers a checklist that the row lacks"),
    ],
)
def test_a_bad_checklist_is_named(fields, cause):
    with pytest.raises(DataError, match=r"^rows\.jsonl, line 2: ") as caught:
        loaded(fields)
    assert cause in str(caught.value)


def test_a_checklist_may_reach_the_limit():
    assert len(loaded({"checklist": ITEMS[:1] * MAX_CHECKS}).checklist) == MAX_CHECKS


def test_the_hash_follows_a_checklist_and_is_as_it_was_without_one():
    bare = Problem("p", "Q?", "1")
    assert fingerprint([bare]) == "42185ca9f0e46c3ea7cc7299751601b8734f50097008e5ed85abe300489b2b8d"
    checklists = [(), CHECKS, CHECKS[::-1], CHECKS[:1], (CHECKS[0]._replace(answer="5"),)]
    assert len({fingerprint([replace(bare, checklist=each)]) for each in checklists}) == len(checklists)
    assert len({fingerprint([loaded(shape)]) for shape in SHAPES.values()}) == 1


def test_check_counts_checklists_and_lists_answers_that_earn_nothing(capsys):
    odd = {"checklist": [["Which tag?", "<think>"]], "checklist_source": "model-written by m"}
    rows = [{"question": f"Q{n}?", "answer": "1", **more} for n, more in enumerate([{}, SHAPES["items"], odd])]
    main(["check", str(write(Path("rows.jsonl"), rows))])
    said = capsys.readouterr().out
    assert "checklists 2, of 1 to 2 items, 3 in all; 1 model-written by m\n" in said
    assert "checklist answers that the strict verifier cannot match to themselves: 1\n  rows.jsonl, line 3" in said


def test_build_carries_checklists_and_keeps_a_duplicates():
    one, two = {"question": "One?", "answer": "1"}, {"question": "Two?", "answer": "2"}
    other = {"checklist": [["Is it red?", "yes"]], "checklist_source": "model-written by m"}
    write(Path("a.jsonl"), [one | SHAPES["the authors'"], two, one | other, two | other])
    write(Path("b.jsonl"), [{"question": "Three?", "answer": "3"} | SHAPES["the authors'"]])
    main(["build", "a.jsonl", "b.jsonl,checklist=", "--benchmark", "none", "--out", "out"])
    first, second, third = load_problems("out", "train")
    assert (first.checklist, first.extra.get("checklist_source")) == (CHECKS, None)
    assert (second.checklist, second.extra["checklist_source"]) == ((("Is it red?", "yes"),), "model-written by m")
    assert not third.checklist and "source_probe_problem" in third.extra


SALES = Problem("p", "<image>In which year were the sales of the firm highest?", "2019")
SUM = Problem("p", "What is the value of the bar for Spain in the year 2019?\nReply with a number.", "12.5")
COLOUR = Problem("p", "Which bar is tallest?", "B", choices=("red", "dark blue"))
FINE = ("How many bars are there?", "4")


@pytest.mark.parametrize(
    ("problem", "said", "kind"),
    [
        (SALES, "", "no items"),
        (SALES, "1. How many bars are there? 4", "no items"),
        (SALES, reply(FINE, FINE)[:-4], "malformed"),
        (SALES, "<q1>How many bars are there?</q1><a2>4</a2>", "malformed"),
        (SALES, reply(("question", "answer")), "malformed"),
        (SALES, reply(("Is it so? " * 40, "yes")), "malformed"),
        (SALES, reply(*((f"How tall is bar {n}?", n) for n in range(7))), "too many items"),
        (SALES, reply(("What is the trend?", "It rises and then falls")), "long answer"),
        (SALES, reply(("How tall is it?", "about 40")), "uncheckable answer"),
        (SALES, reply(("How tall is it?", "4 or 5")), "uncheckable answer"),
        (SALES, reply(("How tall is it?", "...")), "uncheckable answer"),
        (SALES, reply(("How tall is it?", "4</answer>")), "uncheckable answer"),
        (SALES, reply(FINE, ("how many bars are there", "5")), "duplicate item"),
        (SALES, reply(FINE, ("In which year were the sales of the firm highest", "2018")), "repeats the question"),
        (SALES, reply(("In what year were the sales of the firm highest?", "2019")), "repeats the question"),
        (SUM, reply(("What is the value of the bar for Spain?", "12.5")), "repeats the question"),
        (SALES, reply(FINE, ("Is the bar for 2019 the tallest?", "yes")), "gives the answer away"),
        (COLOUR, reply(("How tall is the dark blue bar?", "7")), "gives the answer away"),
    ],
)
def test_an_unfit_reply_is_refused(problem, said, kind):
    with pytest.raises(Unfit) as caught:
        CHECKLISTS.apply(problem, said)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("problem", "items"),
    [
        (SALES, [FINE, ("What is the label under the last bar?", "2019"), ("Is 20190 on the axis?", "no")]),
        (SUM, [("What is the value of the bar for Spain in the year 2018?", "11"), ("Is 12 on the axis?", "no")]),
        (COLOUR, [("How tall is the dark blue bar?", "7"), ("How tall is the red bar?", "3")]),
        (COLOUR, [("How long is side b?", "\\frac{1}{2} + x")]),
        (Problem("p", "Is Spain or Peru higher?", "Peru"), [("What is the value for Peru?", "30%")]),
        (Problem("p", "Is Peru higher?", "No"), [("Is there a bar with no label?", "No"), ("有几个柱子？", "三")]),
    ],
)
def test_a_fit_reply_is_taken(problem, items):
    assert CHECKLISTS.apply(problem, f"Here it is:\n```xml\n{reply(*items)}\n```").checklist == tuple(items)


PIECES = ["<q1>", "</q1>", "<a1>", "</a1>", "<image>", "\\boxed{", "}", "\ud800", "\n", " ", "Is it", "[", "]", "$"]


@given(*[st.lists(st.sampled_from(PIECES), max_size=5).map("".join)] * 2)
def test_whatever_is_taken_reads_back_the_same(tmp_path_factory, question, answer):
    try:
        taken = CHECKLISTS.apply(SALES, reply((f"{question} a b", f"{answer}4")))
    except Unfit:
        return
    file = write(tmp_path_factory.getbasetemp() / "taken.jsonl", [taken.row])
    assert load_problems(f"{file},images=", "train")[0].checklist == taken.checklist


def rows_with_pictures(*names):
    for shade, name in enumerate(names):
        write(Path(f"in/png/{name}.png"), png(shade))
    return [
        {"id": name, "question": f"What of {name}?", "answer": "7", "images": [f"png/{name}.png"]} for name in names
    ]


def command(server, *more, source="in/rows.jsonl"):
    return ["checklists", source, "--out", "out", "judge.model=m", f"judge.url={server.url}", "judge.retries=0", *more]


def text(request):
    return request.content[-1]["text"]


def about(request):
    return text(request).partition("What of ")[2].partition("?")[0]


def test_the_judge_writes_what_is_missing_and_every_row_is_kept(server, capsys):
    def behave(request):
        good = about(request) == "easy" or (about(request) == "hard" and "Attempt 1" in text(request))
        request.say(f"<think><q1>A draft</think>{reply(*CHECKS)}" if good else reply(("Is it 7?", "yes")))

    server.behave = behave
    easy, hard, hopeless, done = rows_with_pictures("easy", "hard", "hopeless", "done")
    rows = [easy | {"topic": "bars"}, hard, hopeless, done | {"checklist": [FINE]}, {"question": "Sum?", "answer": "2"}]
    before = write(Path("in/rows.jsonl"), rows).read_bytes()
    main(command(server))

    assert sorted(map(about, server.requests)) == ["easy", *["hard"] * 2, *["hopeless"] * 3]
    assert all(request.content[0]["type"] == "image_url" for request in server.requests)
    assert 'Answer: "7"' in text(server.requests[0]) and server.requests[0].body["max_tokens"] == 512
    assert "question 1 mentions the problem's answer" in text(server.requests[-1])
    assert Path("in/rows.jsonl").read_bytes() == before
    assert {path.name for path in Path().iterdir()} == {"in", "out"}

    Path("in").rename("gone")
    problems = load_problems("out/train.jsonl", "train")
    mark = {"checklist_source": "model-written by m"}
    assert [p.checklist for p in problems] == [CHECKS, CHECKS, (), (FINE,), ()]
    assert [p.extra for p in problems] == [{"topic": "bars"} | mark, mark, {}, {}, {}]
    assert [image_bytes(source) for p in problems for source in p.images] == [png(shade) for shade in range(4)]
    assert fingerprint(load_problems("out", "train")) == fingerprint(problems)
    (failure,) = lines("out/failed.jsonl")
    assert (failure["id"], failure["reason"], len(failure["attempts"])) == ("hopeless", "gives the answer away", 3)
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["rows"] == {"written": 2, "failed": 1, "had one": 1, "no picture": 1}
    assert "1 (gives the answer away 1)" in capsys.readouterr().out
    assert "already exists" in refused(*command(server)) and len(server.requests) == 6


def test_after_a_kill_no_reply_is_asked_for_twice(server):
    reached = threading.Event()

    def behave(request):
        if len(server.requests) == 5:
            reached.set()
            request.stall()
        else:
            first = {"a": reply(FINE), "b": "", "c": "Sorry."}[about(request)]
            request.say(reply(*CHECKS) if "Attempt" in text(request) else first)

    server.behave = behave
    write(Path("in/rows.jsonl"), rows_with_pictures("a", "b", "c"))
    words = command(server, "judge.concurrency=1")
    start = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from care.data_command import main; main()"
    with subprocess.Popen([sys.executable, "-c", start, *words]) as process:
        was_reached = reached.wait(120)
        process.send_signal(signal.SIGKILL)
    assert was_reached and not Path("out").exists()
    main(words)
    assert "".join(map(about, server.requests)) == "abcbcc"  # only the request in flight is sent again
    assert [p.checklist for p in load_problems("out", "train")] == [(FINE,), CHECKS, CHECKS]


def test_a_row_that_the_endpoint_refuses_is_counted_as_failed(server):
    server.behave = lambda request: (
        request.refuse(400, "too long") if about(request) in "bd" else request.say(reply(FINE))
    )
    write(Path("in/rows.jsonl"), rows_with_pictures(*"abcde"))
    main(command(server, "judge.concurrency=1"))
    assert [p.checklist for p in load_problems("out", "train")] == [(FINE,), (), (FINE,), (), (FINE,)]
    assert [about(request) for request in server.requests if about(request) in "ace"] == list("ace")
    assert json.loads(Path("out/summary.json").read_text())["failed"] == {"refused by the judge": 2}
    failed = lines("out/failed.jsonl")
    assert [line["id"] for line in failed] == ["b", "d"] and "400: 'too long'" in failed[0]["attempts"][0]["cause"]


def test_if_every_row_is_refused_nothing_is_written(server, qwen):
    server.behave = lambda request: request.refuse(400, "no pictures here")
    write(Path("in/rows.jsonl"), rows_with_pictures("a", "b"))
    message = refused(*command(server))
    assert "every row was refused" in message and "line 1" in message and "400: 'no pictures here'" in message
    local = [f"judge.model={qwen.source.path}", f"judge.max_tokens={qwen.source.shape.context - 1}"]
    assert "every row was refused" in refused("checklists", "in/rows.jsonl", "--out", "out", *local)
    assert not Path("out").exists()


def test_a_long_job_says_early_that_its_first_rows_were_all_refused(server, capsys, monkeypatch):
    monkeypatch.setattr("care.curation.annotate._ROWS_FOR_A_WORKER", 2)
    server.behave = lambda request: request.say(reply(FINE)) if about(request) == "c" else request.refuse(413, "big")
    write(Path("in/rows.jsonl"), rows_with_pictures(*"abc"))
    main(command(server, "judge.concurrency=1"))
    assert "the first 2 rows were all refused" in (said := capsys.readouterr().err) and "413: 'big'" in said
    assert [p.checklist for p in load_problems("out", "train")] == [(), (), (FINE,)]


def test_a_row_that_breaks_the_endpoint_is_named_and_the_replies_are_kept(server):
    server.behave = lambda request: (
        request.refuse(500, "crashed") if about(request) == "b" else request.say(reply(FINE))
    )
    a, b, c = rows_with_pictures("a", "b", "c")
    write(Path("in/rows.jsonl"), [a, b, c])
    message = refused(*command(server, "judge.concurrency=1"))
    assert "answered 500" in message and "rows.jsonl, line 2" in message and not Path("out").exists()
    write(Path("in/rows.jsonl"), [a, c])
    main(command(server))
    assert [about(request) for request in server.requests if about(request) != "b"] == ["a", "c"]


def test_limit_and_attempts_bound_the_asking_and_no_checklist_at_all_is_an_error(server):
    server.behave = lambda request: request.say("<think>Let me see")
    write(Path("in/rows.jsonl"), rows_with_pictures("a", "b", "c"))
    assert "no row has a checklist" in refused(*command(server, "--limit", "2", "--attempts", "2"))
    assert sorted(map(about, server.requests)) == list("aabb") and len(load_problems("out", "train")) == 3
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["rows"], summary["failed"]) == ({"failed": 2, "past --limit": 1}, {"cut off while thinking": 2})


def test_bad_input_stops_it_before_anything_is_asked(server):
    server.behave = lambda request: request.say(reply(FINE))
    write(Path("in/rows.jsonl"), rows_with_pictures("a", "b"))
    write(Path("in/png/b.png"), "no picture")
    assert "line 2: cannot decode" in refused(*command(server))
    assert "set judge.model" in refused("checklists", "in/rows.jsonl", "--out", "out")
    assert "nearest valid one is judge.model" in refused(*command(server, "judge.modle=m"))
    assert "would lie in the source" in refused(*command(server, "--out", "in/rows.jsonl"))
    assert "already exists" in refused(*command(server, "--out", "in"))
    assert not server.requests and [path.name for path in Path().iterdir()] == ["in"]
    main(command(server, "--skip-faults"))
    assert [p.id for p in load_problems("out", "train")] == ["a"] and lines("out/failed.jsonl")[0]["reason"] == "fault"


def test_pictures_inside_parquet_reach_the_judge_and_the_output(server):
    server.behave = lambda request: request.say(reply(FINE))
    row = {"problem": "Is <image> like <image>?", "answer": "B", "choices": ["yes", "no"]}
    write(Path("rows.parquet"), [row | {"images": [embedded(1), embedded(2)]}])
    main(command(server, source="rows.parquet"))
    (request,), (problem,) = server.requests, load_problems("out", "train")
    assert [part["type"] for part in request.content] == ["image_url", "image_url", "text"]
    assert '"Is [picture 1] like [picture 2]?"\nOptions: "A. yes\\nB. no"' in text(request)
    assert (problem.checklist, [*map(image_bytes, problem.images)]) == ((FINE,), [png(1), png(2)])


def test_a_local_judge_is_asked_too(qwen):
    write(Path("in/rows.jsonl"), rows_with_pictures("a"))
    judge = [f"judge.model={qwen.source.path}", "judge.max_tokens=4"]
    assert "no row has a checklist" in refused("checklists", *judge, "in/rows.jsonl", "--out", "out", "--attempts", "1")
    assert lines("out/failed.jsonl")[0]["attempts"][0]["reply"]  # random weights say something, and no checklist
