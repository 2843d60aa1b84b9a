"""`care-data`, as a user runs it."""

import datetime
import io
import json
import random
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw, ImageFont

from care.curation import likeness, writing
from care.data import image_bytes, load_image, load_problems
from care.data.benchmarks import BENCHMARKS, load_entries
from care.data_command import main

LONG = "A ladder of 13 metres leans on a wall, and its foot is 5 metres from the wall. How high does it reach?"


def chart(labels=(12, 47, 33), colour="steelblue"):
    """The bars do not follow the labels, so two charts may differ by one digit."""
    image = Image.new("RGB", (480, 320), "white")
    pen = ImageDraw.Draw(image)
    pen.line([(30, 20), (30, 290), (460, 290)], "black")
    for place, (label, height) in enumerate(zip(labels, (90, 220, 160), strict=True)):
        pen.rectangle([70 + 130 * place, 290 - height, 160 + 130 * place, 289], colour)
        pen.text((105 + 130 * place, 270 - height), str(label), "black", ImageFont.load_default(14))
    return image


def encoded(image, format="PNG", **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


COPIES = {
    "the same": encoded,
    "JPEG": lambda image: encoded(image, "JPEG", quality=50),
    "WebP": lambda image: encoded(image, "WEBP"),
    "palette": lambda image: encoded(image.quantize(256), "GIF"),
    "halved": lambda image: encoded(image.resize((image.width // 2, image.height // 2)), "JPEG", quality=80),
    "doubled": lambda image: encoded(image.resize((image.width * 2, image.height * 2), Image.Resampling.BILINEAR)),
    "squared": lambda image: encoded(image.resize((448, 448))),
    "jagged": lambda image: encoded(image.resize((image.width * 7 // 8, image.height * 7 // 8), 0)),
}


def row(question="Find x.", answer="5", *pictures, **fields):
    return {"question": question, "answer": answer, "images": list(pictures), **fields}


def write(file, *rows):
    """A row that is text is written as it is. Pictures go beside the file."""

    def line(number, fields):
        names = [f"{file.stem}-{number}-{place}.png" for place in range(len(fields.get("images", ())))]
        for name, picture in zip(names, fields.get("images", ()), strict=True):
            if picture is not None:
                file.with_name(name).write_bytes(picture if isinstance(picture, bytes) else encoded(picture))
        return json.dumps(fields | {"images": names})

    file.write_text("".join((r if isinstance(r, str) else line(n, r)) + "\n" for n, r in enumerate(rows)))
    return str(file)


def refused(*words):
    with pytest.raises(SystemExit) as caught:
        main(words)
    assert str(caught.value.code).startswith("error: ")
    return caught.value.code


def lines(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def fates(rows, held_out=()):
    """Why each row was removed; None for one that was kept."""
    against = write(Path("held.jsonl"), *held_out) if held_out else "none"
    source = write(Path("rows.jsonl"), *rows, row("This one stays."))
    main(["build", source, "--benchmark", against, "--out", "out"])
    reasons = {line["id"]: line["reason"] for line in lines("out/removed.jsonl")}
    assert sorted([*reasons, *(p.id for p in load_problems("out", "train"))], key=int) == [
        *map(str, range(len(rows) + 1))
    ]
    return [reasons.get(str(index)) for index in range(len(rows))]


FAULTY = [
    row("Fine", "1", chart()),
    '{"question": "cut',
    {"question": "No answer"},
    row("Missing", "1", None),
    row("Broken", "1", encoded(chart())[:300]),
    row("Which?", "7", choices=["a cat", "a dog"]),
    "[1]",
    row("Fine too", "2"),
]
CAUSES = ["not valid JSON", "'answer' is missing", "does not exist", "cannot decode", "none of the", "one JSON object"]


def test_check_lists_every_fault(capsys):
    message = refused("check", write(Path("rows.jsonl"), *FAULTY))
    assert message.startswith("error: 6 faults\n")
    for number, cause in enumerate(CAUSES, 2):
        assert any(f"rows.jsonl, line {number}: " in line and cause in line for line in message.splitlines()), cause
    assert "rows       2\n" in capsys.readouterr().out


def test_check_caps_the_list():
    Path("rows.csv").write_text("question,answer\n" + "Why?,\n" * 50)
    message = refused("check", "rows.csv", "--show", "3").splitlines()
    assert (message[0], message[-1], len(message)) == ("error: 50 faults", "  and 47 more", 5)


def test_a_csv_row_with_a_stray_comma_is_one_fault():
    Path("rows.csv").write_text("question,answer\nOne, or two?,1\nWhy?,So\nHow?,\n")
    main(["build", "rows.csv", "--benchmark", "none", "--out", "out", "--skip-faults"])
    assert [problem.question for problem in load_problems("out", "train")] == ["Why?"]
    assert [line["message"][:18] for line in lines("out/removed.jsonl")] == ["rows.csv, line 2: ", "rows.csv, line 4: "]


def test_a_fault_does_not_rename_the_parts():
    files = {"a.jsonl": [row("A?")], "b.jsonl": [row("B?"), row("C?", "")], "a.json": [row("D?")]}
    sources = [write(Path(name), *rows) for name, rows in files.items()]
    main(["build", *sources, "--benchmark", "none", "--out", "out", "--skip-faults"])
    assert [problem.id for problem in load_problems("out", "train")] == ["a/0", "b/0", "a-2/0"]


def test_a_misspelt_column_is_never_skipped():
    source = write(Path("rows.jsonl"), row()) + ",images=chrat"
    assert "'chrat' is missing" in refused("build", source, "--benchmark", "none", "--out", "out", "--skip-faults")


def test_check_goes_on_to_the_next_source():
    message = refused("check", "absent.jsonl", write(Path("rows.jsonl"), row(), row(answer="")))
    assert "not every row could be read" in message and "absent.jsonl" in message and "rows.jsonl, line 2" in message


def test_check_refuses_an_empty_file():
    assert "there are no rows" in refused("check", write(Path("rows.jsonl")))


def test_check_summarises(capsys):
    rows = [
        row("How many?", "3", chart(), level=1),
        row("how many", "3", COPIES["halved"](chart())),
        row("How many?", "4", chart()),
        row("Which?", "B", Image.new("RGB", (600, 400)), choices=["a cat", "a dog"]),
        row("Who?\x1b[2J", "</answer>"),
    ]
    main(["check", write(Path("rows.jsonl"), *rows)])
    said = capsys.readouterr().out
    for expected in [
        "rows       5\n",
        "pictures   4, 3 distinct; 1 row with none\n",
        "smallest 240x160, median 480x320, largest 600x400\n",
        "columns    level\n",
        "number 3, option 1, unmatched 1; the commonest is '3' (40.0%)\n",
        "match to themselves: 1\n  rows.jsonl, line 5: '</answer>'",
        "duplicates: 1\n  rows.jsonl, line 2 repeats rows.jsonl, line 1\n",
        "another answer: 1\n  rows.jsonl, line 3 has '4', and rows.jsonl, line 1 has '3'\n",
        "blank picture: 1\n  rows.jsonl, line 4\n",
        "no faults\n",
    ]:
        assert expected in said


def test_rows_may_do_without_answers():
    rows = [{"question": "Write a poem.", "rhyme": rhyme} for rhyme in ("abab", "aabb", "abab")]
    assert "3 faults" in refused("check", write(Path("rows.jsonl"), *rows))
    main(["check", "rows.jsonl", "--no-answers"])
    main(["build", "rows.jsonl", "--no-answers", "--benchmark", "none", "--out", "out"])
    assert [p.extra["rhyme"] for p in load_problems("out", "train", needs_answer=False)] == ["abab", "aabb"]


def test_an_answer_that_is_not_text_and_an_unused_picture_column_come_through():
    Path("rows.jsonl").write_text(json.dumps({"question": "Where?", "answer": [1, 1, 5, 5], "photo": "gone.png"}))
    main(["build", "rows.jsonl,images=", "--no-answers", "--benchmark", "none", "--out", "out"])
    assert load_problems("out", "train", needs_answer=False)[0].extra == {"answer": [1, 1, 5, 5], "photo": "gone.png"}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_of_a_picture_is_known(copy):
    ours, theirs = chart(), chart((12, 47, 83))
    rows = [row("A?", "1", ours), row("<image> a ?", "1", COPIES[copy](ours)), row("B?", "2", COPIES[copy](theirs))]
    assert fates(rows, [row("C?", "3", theirs)]) == [None, "duplicate", "benchmark picture"]


def test_look_alike_charts_are_different():
    others = [chart((12, 47, 38)), chart((21, 47, 33)), chart(colour=(178, 96, 70))]  # that red is as bright
    assert fates([row("Find x.", "5", other) for other in others], [row("Find x.", "5", chart())]) == [None] * 3


def test_a_copy_is_found_among_many_look_alikes():
    held_out = [row("Find x.", "5", chart((number, 47, 33))) for number in range(10, 70)]
    rows = [row("Sum?", "1", COPIES["JPEG"](chart((number, 47, 33)))) for number in (11, 40, 69, 77)]
    assert fates(rows, held_out) == ["benchmark picture"] * 3 + [None]
    assert [line["match"]["id"] for line in lines("out/removed.jsonl")] == ["1", "30", "59"]


def test_a_blank_or_tiny_picture_proves_nothing():
    blank = Image.new("RGB", (100, 100), "white")
    held_out = [row("What is 2 + 2?", "4", blank), row("Which?", "A", chart().resize((48, 32)))]
    rows = [row("What is 3 + 3?", "6", blank), row("Sum?", "1", chart()), row("What is 2 + 2?", "4")]
    assert fates(rows, held_out) == [None, None, "benchmark question"]


def test_only_true_duplicates_go():
    first, second = chart(), chart((1, 2, 3))
    cases = [
        (row("What is 3 - 1.5?", "1.5"), None),
        (row("what is  $3-1.5$", "1.5"), "duplicate"),
        (row("What is 3 + 1.5?", "1.5"), None),
        (row("What is 3 - 15?", "1.5"), None),
        (row("What is 3 - 1.5?", "2"), None),
        (row("What is 3 - 1.5?", "1.5", reasoning="Half of it."), None),
        (row("What is 3 - 1.5?", "1.5", system="Be brief."), None),
        (row("Which?", "a dog", choices=["a cat", "a dog"]), None),
        (row("Which?\nChoices:\n(A) a cat\n(B) a dog", "B"), "duplicate"),
        (row("Which?", "a dog", choices=["a rat", "a dog"]), None),
        (row("Larger?", "yes", first, second), None),
        (row("Larger?", "yes", second, first), None),
        (row("Larger?", "yes", first), None),
        (row("Larger?", "Yes", COPIES["JPEG"](first), second), "duplicate"),
        (row("Larger?", "yes", COPIES["JPEG"](first), second), "duplicate"),
    ]
    assert fates([case for case, _ in cases]) == [fate for _, fate in cases]
    assert [line["match"]["id"] for line in lines("out/removed.jsonl")] == ["0", "7", "10", "10"]


def test_a_question_is_overlap_only_where_it_identifies_the_problem():
    theirs, ours = chart(), chart((1, 2, 3))
    template = "Look at the bars in the chart, take the highest one and the lowest one, and say if they differ by 5."
    shaded = "Find the area of the shaded region. Assume that the polygon is regular. Round it to the nearest tenth."
    gap, sales = "What is the gap between the highest and the lowest bar?", "What were the sales of Acme in 2019?"
    held_out = [
        *(row(q, a, theirs) for q, a in [("Find x.", "5"), ("Find y.", "5"), (template, "no"), (gap, "3")]),
        row(LONG, "12", theirs, choices=["8", "12"]),
        row(sales, "417.5", theirs),
        row(shaded, "20", theirs),
        row("Who wrote Emma?", "Jane Austen"),
        row("Which is true?", "A", choices=["1 < 2", "2 < 1"]),
    ]
    gone = "benchmark question"
    cases = [
        (row("Find x.", "5", ours), None),
        (row("Find y.", "5"), None),
        (row(gap, "3", ours), None),
        *((row(template, answer, chart((n, 2, 3))), None) for n, answer in enumerate(["yes", "no", "yes"])),
        (row(sales, "417.5", ours), gone),
        (row(sales, "88.2", ours), None),
        (row(shaded, "20", ours), None),
        (row(LONG, "B", ours, choices=["3", "4"]), None),
        (row(LONG.upper(), "12"), gone),
        (row(f"Hint: a number.\n<image>{LONG} Put it in \\boxed{{}}.", "12", ours), gone),
        (row(f"{LONG}\nA. 12\nB. 8", "A", ours), gone),
        (row(LONG.replace("13", "15").replace(" 5 ", " 9 "), "12", ours), None),
        (row("who wrote  Emma", "Austen"), gone),
        (row("Which is true?", "A", choices=["3 < 4", "4 < 3"]), None),
        (row("Which is true?", "B", choices=["2 < 1", "1 < 2"]), gone),
    ]
    assert fates([case for case, _ in cases], held_out) == [fate for _, fate in cases]


def test_whole_pictures_are_compared_a_bounded_number_of_times(monkeypatch):
    compared = []
    monkeypatch.setattr(likeness, "_agree_in_detail", lambda *pair: compared.append(pair) or False)
    rows = [row("Find x.", "5", chart((number, 2, 3))) for number in range(60)]
    assert fates(rows, [row("Find x.", "5", chart((number, 4, 3))) for number in range(60)]) == [None] * 60
    assert 60 < len(compared) <= 8 * 60


def test_copies_of_one_picture_are_compared_once_each(monkeypatch):
    compared = []
    monkeypatch.setattr(likeness, "_agree_in_detail", lambda *pair: compared.append(pair) or True)
    copies = [encoded(chart(), "JPEG", quality=quality) for quality in range(80, 90)]
    assert fates([row("Find x.", "5", copy) for copy in copies]) == [None, *["duplicate"] * 9]
    assert len(compared) == 9


@pytest.mark.parametrize("store", ["file", "parquet"])
def test_a_shared_picture_is_decoded_once_and_is_a_fault_of_each_row(store, monkeypatch):
    decoded = []
    monkeypatch.setattr(likeness, "load_image", lambda source: decoded.append(source) or load_image(source))
    pictures = {"whole.png": encoded(chart()), "cut.png": encoded(chart())[:300]}
    for name, content in pictures.items():
        Path(name).write_bytes(content)
    cells = list(pictures if store == "file" else pictures.values()) * 3
    pq.write_table(pa.table({"question": list("abcdef"), "answer": ["1"] * 6, "image": cells}), "rows.parquet")
    faults = refused("check", "rows.parquet").splitlines()[1:]
    assert [fault.partition(": cannot decode")[0] for fault in faults] == [f"  rows.parquet, row {n}" for n in "246"]
    assert len(decoded) == 2


def test_the_result_stands_alone_and_reads_as_its_sources_did(tmp_path):
    (inputs := tmp_path / "in").mkdir()
    extra = {"boxes": [[1, 2.5]], "note": "é\u2028", "prompt": "mine", "options": None}
    own = row("Which?", "a dog", chart(), COPIES["JPEG"](chart()), choices=["a cat", "a dog"], aliases=["hound"])
    write(inputs / "own.jsonl", own | extra | {"id": "x", "system": "Be brief.", "reasoning": "It barks."})
    picture = {"bytes": COPIES["WebP"](chart((1, 2, 3))), "path": None}
    verl = {"prompt": [{"role": "user", "content": "<image>Sum?"}], "images": [picture], "mask": b"\x00\x01"}
    verl |= {"reward_model": {"ground_truth": "0.10"}, "day": datetime.date(2020, 1, 2)}
    pq.write_table(pa.Table.from_pylist([verl]), inputs / "verl.parquet")
    (inputs / "map.csv").write_text("q,gold,answer,Question\nWhy?,So,long,old\n")
    source = "in/own.jsonl + in/verl.parquet + in/map.csv,question=q,answer=gold + generated:charts,pictures=1"
    before = load_problems(source, "train")
    pictures = [[image_bytes(image) for image in problem.images] for problem in before]

    main(["build", source, "--benchmark", "none", "--out", "out"])
    inputs.rename("gone")
    after = load_problems(str(Path("out").rename("moved")), "train")
    for name in ("id", "question", "golds", "choices", "system", "reasoning", "response", "mistake"):
        assert [getattr(problem, name) for problem in after] == [getattr(problem, name) for problem in before]
    assert [[image_bytes(image) for image in problem.images] for problem in after] == pictures
    assert after[0].extra == extra | {"dataset": "own"}
    assert after[1].extra["reward_model"] == {"ground_truth": "0.10"} and after[1].extra["day"] == "2020-01-02"
    assert Path("moved", after[1].extra["mask"]).read_bytes() == b"\x00\x01"
    assert after[2].extra == {"dataset": "map", "source_answer": "long", "source_Question": "old"}
    assert len(list(Path("moved").glob("images/*/*"))) == 5


def test_build_stops_at_faults_unless_told_to_skip_them():
    words = ["build", write(Path("rows.jsonl"), *FAULTY), "--benchmark", "none", "--out", "out"]
    assert "--skip-faults" in refused(*words) and not Path("out").exists()
    main([*words, "--skip-faults"])
    assert [problem.question for problem in load_problems("out", "train")] == ["Fine", "Fine too"]
    assert [line["reason"] for line in lines("out/removed.jsonl")] == ["fault"] * 6
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["kept"], summary["unreadable"], summary["parts"]["rows"]["fault"]) == (2, 5, 1)


def test_a_file_that_breaks_off_is_never_skipped():
    Path("rows.json").write_text(json.dumps([row("A?"), row("B?")])[:-9])
    assert "not valid JSON" in refused("build", "rows.json", "--benchmark", "none", "--out", "out", "--skip-faults")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("in/rows.jsonl --benchmark none --out in", "already exists"),
        ("in/rows.jsonl --benchmark none --out mine.txt", "already exists"),
        ("in/rows.jsonl --benchmark none --out mine.txt/out", "cannot write"),
        ("in --benchmark none --out in/out", "would lie in the source"),
        ("in,weight=2 in --benchmark none --out out", "cannot hold weights"),
        ("in --benchmark in/rows.jsonl --out out", "no row would be left"),
        ("in --benchmark mathvsta --out out", "'mathvista'"),
        ("in --benchmark mathvista --data absent.json --out out", "--benchmark"),
        ("in --benchmark none --data in --out out", "--data"),
    ],
)
def test_a_refusal_changes_nothing(words, message, tmp_path):
    Path("in").mkdir()
    write(Path("in/rows.jsonl"), row("A?", "1", chart()))
    Path("mine.txt").write_text("mine")

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = files()
    assert message in refused("build", *words.split())
    assert files() == before


def test_an_interrupted_build_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        assert not Path("out").exists() and list(tmp_path.glob(".out*/*/train.jsonl"))
        raise KeyboardInterrupt

    monkeypatch.setattr(writing, "load_problems", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(["build", write(Path("rows.jsonl"), row()), "--benchmark", "none", "--out", "out"])
    assert [path.name for path in tmp_path.iterdir()] == ["rows.jsonl"]


@pytest.mark.parametrize(
    ("module", "unwanted"), [("data_command", {"numpy", "PIL"}), ("curation.build", {"torch", "transformers"})]
)
def test_the_command_waits_for_no_library_that_it_does_not_need(module, unwanted):
    program = f"import sys, care.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1], text=True).split()
    assert f"care.{module}" in loaded and not unwanted & set(loaded)


def test_overlap_planted_in_real_data_is_found(real_data):
    samples, draw = real_data / "samples", random.Random(0)
    names = ["chartqa", "geometry3k", "mathvista", "mathvision", "wemath", "logicvista"]
    assert set(names) <= BENCHMARKS.keys()
    problems = [e.problem for name in names for e in draw.sample(load_entries(name, str(samples / name), None), 4)]
    planted = [
        row(f"Question {n}?", "1", COPIES[["JPEG", "halved", "squared"][n % 3]](load_image(problem.images[0])))
        for n, problem in enumerate(problems)
    ]
    charts = load_problems(str(samples / "chartqa"), "train")[::10]
    innocent = [row(problem.question, problem.answer, image_bytes(problem.images[0])) for problem in charts]
    sources = write(Path("planted.jsonl"), *planted), write(Path("innocent.jsonl"), *innocent)
    main(["build", *sources, "--benchmark", ",".join(names), "--data", str(samples), "--out", "out"])
    parts = json.loads(Path("out/summary.json").read_text())["parts"]
    assert (parts["planted"]["benchmark picture"], parts["innocent"]["kept"]) == (len(planted), len(innocent))
