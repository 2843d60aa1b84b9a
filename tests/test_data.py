import json
import re

import numpy as np
import pytest
from PIL import Image

from care.data import DataError, fingerprint, generate, load_image, load_problems
from care.data.generated import TASKS
from care.problems import checked_problems
from care.prompting import PromptConfig
from care.verifiers import parse_reply, verify

ROWS = [
    '{"id": 7, "question": "Qué?\u2028", "answer": 0.10, "images": ["pictures/a.png"], "level": 2.5}',
    '{"question": "Which?", "answer": "B", "choices": ["x", 2], "images": null}',
]


def read(folder, content):
    (folder / "pictures").mkdir(exist_ok=True)
    Image.new("RGB", (8, 8)).save(folder / "pictures/a.png")
    (folder / "rows.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_problems(str(folder / "rows.jsonl"), "train")


def test_rows_are_read_as_written(tmp_path):
    first, second = read(tmp_path, "\n".join(ROWS))
    assert (first.id, first.question, first.answer, first.extra) == ("7", "Qué?\u2028", "0.10", {"level": 2.5})
    assert first.images == (tmp_path / "pictures/a.png",)
    assert (second.id, second.choices, second.images) == ("1", ("x", "2"), ())


def test_files_as_people_save_them_read_the_same(tmp_path):
    clean = fingerprint(read(tmp_path, "\n".join(ROWS)))
    assert fingerprint(read(tmp_path, "\ufeff\r\n" + "  \r\n\r\n".join(ROWS) + "\r\n")) == clean
    assert fingerprint(read(tmp_path, "\n".join(ROWS).replace('"B"', '"A"'))) != clean


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"question": "q", "answer": ', "not valid JSON"),
        ('["q", "a"]', "one JSON object"),
        ('{"ask": "q", "answer": "a"}', "'question' is missing (the row has ask, answer)"),
        ('{"question": "q", "gold": "a"}', "'answer' is missing (the row has question, gold)"),
        ('{"question": "q", "answer": " "}', "'answer' is empty"),
        ('{"question": "q", "answer": ["a"]}', "'answer' must be text or a number"),
        ('{"question": "q", "answer": NaN}', "'answer' must be text or a number"),
        ('{"question": "q\\ud800", "answer": "a"}', "surrogate"),
        ('{"question": "q", "answer": "a", "images": ["gone.png"]}', "gone.png does not exist"),
        ('{"question": "q", "answer": "a", "Photo": "pictures/a.png"}', "add ,images=Photo"),
        ('{"question": "q", "answer": "a", "file_name": "pictures/a.PNG"}', "add ,images=file_name"),
        ('{"question": "<image>q", "answer": "a", "image": null}', "has <image>, and it has no picture"),
        ('{"problem": "q", "answer": ["x", "y"]}', "'answer' must be text or a number"),
        ('{"prompt": "q", "reward_model": {"ground_truth": [3, 4]}}', "must be text or a number"),
        ('{"prompt": "q", "reward_model": {"ground_truth": {"target": 24, "numbers": [4, 6]}}}', "must be text or a"),
        ('{"question": "q", "answer": "a", "images": "https://example.org/a.png"}', "is a URL"),
        ('{"question": "q", "answer": "a", "images": [3]}', "must hold a picture's path"),
        ('{"question": "q", "answer": "a", "videos": ["a.mp4"]}', "it has a video"),
        ('{"question": "q", "answer": "a", "A": "x", "B": "", "C": "z"}', "no gap"),
        ('{"question": "q", "answer": "a", "choices": "x; y"}', "'choices' must be a list"),
        ('{"id": "7", "question": "q", "answer": "a"}', "already used at"),
    ],
)
def test_a_broken_row_is_named(tmp_path, row, cause):
    with pytest.raises(DataError, match=rf"rows.jsonl, line 3: .*{re.escape(cause)}"):
        read(tmp_path, f"{ROWS[0]}\n\n{row}\n")


@pytest.mark.parametrize(("content", "cause"), [(b"\n", "no rows"), (ROWS[0].encode("utf-16"), "not UTF-8")])
def test_a_broken_file_is_named(tmp_path, content, cause):
    with pytest.raises(DataError, match=rf"rows.jsonl.*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "source", ["generated:chart", "generated:charts,picture=3", "generated:charts,pictures=0", "gone"]
)
def test_a_bad_source_is_named(source):
    with pytest.raises(DataError, match=source):
        load_problems(source, "train")


def test_without_a_verifier_an_answer_may_be_absent_or_anything(tmp_path):
    rows = [
        {"question": "q", "reasoning": "r", "target": 3},
        {"question": "q", "answer": [4, 5, 6, 7], "aliases": ["left"]},
        {"question": "q", "answer": "1", "choices": ["x", "y"]},
    ]
    (file := tmp_path / "rows.json").write_text(json.dumps(rows))
    bare, box, index = (problem.row for problem in checked_problems(str(file), "train", needs_answer=False))
    assert (bare["answer"], bare["target"], bare["reasoning"]) == (None, 3, "r")
    assert (box["answer"], box["aliases"], index["answer"]) == ([4, 5, 6, 7], ["left"], "1")
    file.write_text(json.dumps(rows[2:]))
    with pytest.raises(DataError, match="row 1: the answer '1' is none of the choices"):
        checked_problems(str(file), "train")


@pytest.mark.parametrize("change", [{"aliases": ["b"]}, {"system": "s"}, {"level": 1}, {"images": "pictures/a.png"}])
def test_the_fingerprint_covers_what_is_learned(tmp_path, change):
    row = {"question": "q", "answer": "a"}
    assert fingerprint(read(tmp_path, json.dumps(row))) != fingerprint(read(tmp_path, json.dumps(row | change)))


def test_the_fingerprint_notices_another_picture_under_the_same_name(tmp_path):
    problems = read(tmp_path, ROWS[0])
    before = fingerprint(problems)
    Image.new("RGB", (90, 90)).save(tmp_path / "pictures/a.png")
    assert fingerprint(problems) != before


@pytest.mark.parametrize("task", sorted(TASKS.keys() - {"easy_tiles"}))  # there are only 54 pictures of one tile
def test_generated_tasks_are_seeded_and_hold_pictures_out(task):
    def pixels(split, seed=0):
        return {draw().tobytes() for draw in {p.images[0] for p in generate(task, split, 12, seed)}}

    train = pixels("train")
    assert len(train) == 12 and train == pixels("train")
    assert not train & (pixels("val") | pixels("test") | pixels("train", seed=1))
    assert len(generate(task, "train", 12, 0)) == 12 * {"charts": 16, "geometry": 4}.get(task, 2)


@pytest.mark.parametrize("task", TASKS)
def test_generated_traces_verify_and_a_few_hold_a_mistake(task):
    problems = generate(task, "train", 60, 0)
    for problem in problems:
        reply = PromptConfig().reply(problem)
        assert verify(reply, problem.answer).correct and parse_reply(reply).well_formed
        assert problem.mistake != problem.reasoning
        if worked := re.search(r"\. ([-+*()\d ]+) = (\d+)\.$", problem.reasoning):
            assert worked[2] == problem.answer
    with_mistakes = [problem for problem in problems if problem.mistake]
    assert len(with_mistakes) <= len(problems) / 4
    assert {p.extra["kind"] for p in with_mistakes} == {p.extra["kind"] for p in problems}


def test_chart_answers_agree_with_the_pixels():
    """Bars are found by their colour, and measured."""
    for seed in range(8):
        problems = {problem.extra["kind"]: problem for problem in generate("charts", "val", 1, seed)}
        pixels = np.asarray(problems["count"].images[0]()).astype(int)
        heights = (np.ptp(pixels, axis=2) > 20).sum(axis=0)
        values = [round(height / 36) for height in dict.fromkeys(heights) if height]
        first, last, low, high = values[0], values[-1], min(values), max(values)
        answers = {kind: int(problem.answer) for kind, problem in problems.items()}
        count_k, worth_k = (int(re.search(r"\d", problems[kind].question)[0]) for kind in ("count", "worth"))
        expected = {"count": len(values) + count_k, "range": high - low, "extremes": high * low, "ends": first + last}
        assert (expected | {"catch_up": high - first, "worth": last * worth_k}).items() <= answers.items()
        x, y = map(int, re.findall(r"is (\d)", problems["together"].reasoning))
        assert {x, y} <= set(values) and answers["together"] == 20 - x - y and min(answers.values()) >= 0


def test_the_chartqa_example_refuses_another_folder(tmp_path):
    from examples.chartqa_to_jsonl import convert

    with pytest.raises(SystemExit, match="it has no train/"):
        convert(tmp_path, tmp_path / "rows")
    assert not (tmp_path / "rows").exists()


def test_real_chartqa_converts_and_reads(real_data, tmp_path):
    from examples.chartqa_to_jsonl import convert

    convert(real_data / "samples/chartqa", tmp_path)
    train, test = (load_problems(str(tmp_path / f"{split}.jsonl"), split) for split in ("train", "test"))
    native = json.loads((real_data / "samples/chartqa/train/train_augmented.json").read_bytes())
    assert [problem.answer for problem in train] == [row["label"] for row in native]
    assert {load_image(problem.images[0]).mode for problem in test} == {"RGB"}
