"""Each format, as people save it, and how a folder's or the hub's files are chosen."""

import datetime
import gzip
import json
import re
import shutil
import tracemalloc
from pathlib import Path

import huggingface_hub
import pyarrow as pa
import pytest
from data_support import embedded, png, write
from huggingface_hub.utils import filter_repo_objects
from hypothesis import given
from hypothesis import strategies as st

from care.data import DataError, fingerprint, json_rows, load_problems
from care.data.fields import Fields
from care.data.row import MAX_ROW, Row
from care.data.rows import read_rows

ROWS = [
    {"id": "a", "question": 'Qué "x", y; z?\nSay.', "answer": "0.1", "choices": None},
    {"id": "b", "question": "Which?", "answer": "2", "choices": ["1", "2"]},
]
LINES = "\n".join(map(json.dumps, ROWS))


def table(separator=",", header="id,question,answer,choices", between=""):
    rows = [header.split(","), ["a", '"Qué ""x"", y; z?\nSay."', "0.1", ""], ["b", "Which?", "2", "\"['1', '2']\""]]
    return f"\n{between}".join(separator.join(row) for row in rows) + "\n"


SAVED = {
    "list.json": ROWS,
    "keyed.json": {row["id"]: {name: row[name] for name in row if name != "id"} for row in ROWS},
    "wrapped.json": {"version": 1, "data": ROWS, "note": {}},
    "lines.json": LINES,
    "list.jsonl": json.dumps(ROWS),
    "windows.json": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "joined.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n\ufeff"),
    "upper.jsonl": [{name.upper(): value for name, value in row.items()} for row in ROWS],
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "plain.parquet": ROWS,
    "plain.csv": table(),
    "plain.tsv": table("\t"),
    "windows.csv": "\ufeff" + table().replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + table(";"),
    "spaced.csv": table(", "),
    "CASE.CSV": table(header="ID, Question ,ANSWER,Choices"),
    "empty-rows.csv": table(between="\n,,,\n"),
    "title.csv": "Questions, set 2,,\nExported,2024-01-05,by,me\n\n" + table(),
    "title.tsv": "Question\n" + table("\t"),
    "numpy.csv": table().replace("'1', '2'", "'1'\n '2'"),
    "numpy-numbers.csv": table().replace("'1', '2'", "1 2"),
    "option-columns.csv": table(header="id,question,answer,Option A,Option B").replace("\"['1', '2']\"", "1,2"),
    "header-again.csv": table(between="id,question,answer,choices\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_any_way_of_saving_reads_the_same(tmp_path, name):
    clean, saved = write(tmp_path / "clean.jsonl", ROWS), write(tmp_path / name, SAVED[name])
    assert fingerprint(load_problems(str(saved), "train")) == fingerprint(load_problems(str(clean), "train"))


@pytest.mark.parametrize("above", ["", "My set\n\n"])
def test_a_header_of_unknown_names_is_found(tmp_path, above):
    file = write(tmp_path / "a.csv", above + ";ask;kind\n0;one, two;image\n1;three, four;label\n")
    assert [row.fields["ask"] for row in read_rows(file)] == ["one, two", "three, four"]


def test_a_float32_answer_keeps_its_spelling(tmp_path):
    file = write(tmp_path / "a.parquet", pa.table({"question": ["q"], "answer": pa.array([0.1], pa.float32())}))
    assert load_problems(str(file), "train")[0].answer == "0.1"


def test_a_class_label_means_its_name_and_a_date_its_day(tmp_path):
    notes = {"info": {"features": {"answer": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    columns = {"question": [datetime.date(2020, 1, 2)] * 2, "answer": [1, -1]}
    file = write(tmp_path / "a.parquet", pa.table(columns, metadata={"huggingface": json.dumps(notes)}))
    problems = load_problems(str(file), "train", needs_answer=False)
    assert [(problem.question, problem.answer) for problem in problems] == [("2020-01-02", "dog"), ("2020-01-02", "")]


@given(
    st.lists(st.text(min_size=1).filter(str.strip), min_size=2, max_size=9), st.sampled_from([" ", "\n ", ", ", " , "])
)
def test_a_list_in_a_cell_keeps_its_items(items, between):
    assert Fields(Row("", {"a": f"[{between.join(map(repr, items))} ]"}, Path())).items("a") == items


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'question,answer\n"a\nb",1\nc, d,2\n', ", line 4: 3 cells under a header of 2"),
        ("a.csv", 'question,answer\nq,1\n"open,2\nq,3\n', ", line 3: a quote is unclosed"),
        ("a.csv", "question,answer,answer\nq,1,2\n", ", line 1: the header has two columns called 'answer'"),
        ("a.csv", "question;answer\nq;1,250\n", ", line 2: 'answer' is 1,250, and in a file of semicolons"),
        ("a.csv", "question,answer\nq,1\nqué,2\n".encode("cp1252"), ", line 3: not UTF-8"),
        ("a.csv", table().encode("utf-16"), ", line 1: not UTF-8"),
        ("a.csv", "question,answer\nq,#DIV/0!\n", ", line 2: 'answer' is #DIV/0!, which a spreadsheet writes"),
        ("a.json", '{"question": {"0": "q"}, "answer": {"0": "a"}}', ": it holds columns, not rows"),
        ("a.csv", "question,answer\n", ": there are no rows"),
        ("a.json", '[\n{"question": "q", "answer": 1},\n{"question": "q', ", line 3: not valid JSON (Unterminated"),
        ("a.json", '[{"question": "q", "answer": 1}', ", line 1: not valid JSON (the file ends too soon"),
        ("a.json", '[{"question": "q", "answer": 1}]\n[]', ", line 2: not valid JSON (Extra data"),
        ("a.json", '[{"question": "q", "answer": 1}, 4]', ", row 2: each row must be one JSON object, not 4"),
        ("a.json", "[" * 100_000, ", line 1: not valid JSON (it is nested too deeply"),
        ("a.jsonl", '{"a":' * 100_000, ", line 1: not valid JSON (it is nested too deeply"),
        ("a.jsonl", '{"question": "q", "answer": 1, "a": ' + "[" * 5000 + "]" * 5000 + "}", ", line 1: the row is"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:-9], ": cannot be read"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1", ": cannot be read as parquet"),
        ("a.xlsx", "PK", ": this format is not read"),
        ("a.pkl", "", ": this format is not read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_gets_its_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=re.escape(name + message)):
        load_problems(str(write(tmp_path / name, content)), "train")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.dictionaries(st.text(max_size=3), VALUES), min_size=1, max_size=4), st.integers(1, 9), st.booleans())
def test_json_reads_the_same_wherever_the_window_ends(tmp_path_factory, rows, chunk, indent):
    file = write(tmp_path_factory.getbasetemp() / "window.json", json.dumps(rows, indent=indent or None))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_CHUNK", chunk)
        assert [row.fields for row in read_rows(file)] == rows


@pytest.mark.parametrize(("name", "start"), [("a.jsonl", '{"a": "'), ("a.json", '[{"a": "'), ("a.csv", "a,b\n")])
def test_a_huge_row_is_refused_without_being_read_whole(tmp_path, name, start):
    with write(tmp_path / name, start + "x" * (MAX_ROW + 9)).open("ab") as file:
        file.truncate(100 * MAX_ROW)  # sparse
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"line \d: the row is over the limit of 32 MiB"):
            list(read_rows(tmp_path / name))
        assert tracemalloc.get_traced_memory()[1] < 6 * MAX_ROW
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("short_rows", "place"), [(0, "row 1"), (3, "row 4")])
def test_a_huge_parquet_row_is_refused(tmp_path, short_rows, place):
    file = write(tmp_path / "a.parquet", [{"a": "x"}] * short_rows + [{"a": "x" * (MAX_ROW + 9)}])
    with pytest.raises(DataError, match=f"{place}: the row is over the limit"):
        list(read_rows(file))


def folder_of(root, names):
    for name in names.split():
        write(root / name, "from\n" + name if name.endswith(".csv") else [{"from": name}])
    return root


@pytest.mark.parametrize(
    ("names", "split", "config", "chosen"),
    [
        ("10.jsonl 9.jsonl .hidden/a.jsonl", "val", None, "9.jsonl 10.jsonl"),
        ("data/train-0-of-1.parquet data/validation-0-of-1.parquet", "val", None, "data/validation-0-of-1.parquet"),
        ("dev.jsonl validation.jsonl", "validation", None, "validation.jsonl"),
        ("testmini.json testmini_text_only.json test.json", "testmini", None, "testmini.json"),
        ("my_train.csv pretrained.csv my_test.csv", "train", None, "my_train.csv"),
        ("train/a.json train/tables/1.csv extra/train_b.json", "train", None, "train/a.json"),
        ("x/test.json y/test.json", "test", "y", "y/test.json"),
        ("x/test.json y/test.json", None, "*", "x/test.json y/test.json"),
    ],
)
def test_a_split_is_chosen_by_name(tmp_path, names, split, config, chosen):
    assert [row.fields["from"] for row in read_rows(folder_of(tmp_path, names), split, config)] == chosen.split()


@pytest.mark.parametrize(
    ("names", "split", "message"),
    [
        ("train.json test.json", "val", "there is no split 'val'; add @SPLIT with one of: test, train"),
        ("train.json test.json", None, "it has several splits"),
        ("x/test.json y/test.json", "test", "it has several configs; add ,config=NAME with one of: x, y"),
        ("train.json train.parquet", "train", "several formats"),
        ("", "train", "there is no file that ends in"),
    ],
)
def test_a_split_is_never_guessed(tmp_path, names, split, message):
    with pytest.raises(DataError, match=message):
        read_rows(folder_of(tmp_path, names), split)


CARD = """---
configs:
- config_name: big (10)
  default: true
  data_files:
  - {split: train, path: big (10)/a-*}
  - {split: validation, path: [big (10)/b-*]}
- config_name: small
  data_files: small/**/*.parquet
---
"""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder of repositories, from which a download copies what its patterns ask for."""

    def download(repo, repo_type, revision, allow_patterns):
        source, snapshot = tmp_path / "hub" / repo, tmp_path / "cache" / repo / "snapshots/0abc"
        assert repo_type == "dataset" and revision in (None, "0abc")
        if not source.is_dir():
            raise huggingface_hub.errors.LocalEntryNotFoundError("404")
        names = [str(file.relative_to(source)) for file in source.rglob("*") if file.is_file()]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            write(snapshot / name, (source / name).read_bytes())
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return tmp_path / "hub"


def downloaded(hub):
    return {file.name for file in (hub.parent / "cache").rglob("*") if file.is_file()}


def test_a_hub_card_names_the_files_and_only_those_are_downloaded(hub):
    write(hub / "org/set/README.md", CARD)
    for name in ("big (10)/a-0.parquet", "big (10)/b-0.parquet", "small/c.parquet"):
        write(hub / "org/set" / name, [{"problem": Path(name).stem, "answer": "1", "images": [embedded()]}])
    write(hub / "org/set/set.py", "raise SystemExit")
    write(hub / "org/set/images.zip", "")
    assert [(p.question, p.dataset) for p in load_problems("org/set", "val")] == [("b-0", "set")]
    assert downloaded(hub) == {"README.md", "b-0.parquet"}
    assert [p.question for p in load_problems("org/set@train + org/set@train,config=small", "val")] == ["a-0", "c"]
    for source, message in [("org/set@test", "one of: train, validation"), ("org/gone", "the hub does not give it")]:
        with pytest.raises(DataError, match=message):
            load_problems(source, "train")


def test_a_hub_set_with_no_card_is_for_training_and_brings_its_zip(hub, tmp_path):
    write(hub / "org/set/39Krelease.parquet", [{"question": "q", "answer": "1", "image": ["images/a.png"]}])
    write(tmp_path / "images/a.png", png())
    shutil.make_archive(hub / "org/set/images", "zip", tmp_path, "images")
    for source in ("org/set", "org/set/39Krelease.parquet"):
        assert load_problems(source, "train")[0].images[0]() == png()
    with pytest.raises(DataError, match="there is no split 'val'"):  # it would be validated on its training rows
        load_problems("org/set", "val")


def test_the_fence_around_a_pasted_table_is_no_row(tmp_path):
    (tmp_path / "rows.csv").write_text("```csv\nquestion,answer\nWhy?,1\nHow?,2\n```\n")
    assert [row.fields["answer"] for row in read_rows(str(tmp_path / "rows.csv"))] == ["1", "2"]
