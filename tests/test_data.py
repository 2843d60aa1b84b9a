import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from care.data import DataError, PictureError, Problem, Stream, fingerprint, generate, load_image, load_problems
from care.data.generated import TASKS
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
        ('{"problem": "q", "answer": "a"}', "'question' is missing (the row has problem, answer)"),
        ('{"question": "q", "answer": " "}', "'answer' is empty"),
        ('{"question": "q", "answer": ["a"]}', "'answer' must be text or a number"),
        ('{"question": "q", "answer": NaN}', "'answer' must be text or a number"),
        ('{"question": "q\\ud800", "answer": "a"}', "surrogate"),
        ('{"question": "q", "answer": "a", "images": ["gone.png"]}', "gone.png does not exist"),
        ('{"question": "q", "answer": "a", "image": "pictures/a.png"}', "'images', not 'image'"),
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


def test_pictures_are_upright_on_white_and_not_clipped(tmp_path):
    def loaded(image, **options):
        image.save(tmp_path / "a.png", **options)
        return load_image(tmp_path / "a.png")

    exif = Image.Exif()
    exif[0x0112] = 6  # turn right
    assert loaded(Image.new("RGB", (20, 10)), exif=exif).size == (10, 20)
    assert loaded(Image.new("RGBA", (4, 4), (0, 0, 0, 0))).getpixel((0, 0)) == (255, 255, 255)
    assert loaded(Image.new("P", (4, 4)), transparency=0).getpixel((0, 0)) == (255, 255, 255)
    assert loaded(Image.fromarray(np.full((4, 4), 0x4000, dtype=np.uint16))).getpixel((0, 0)) == (64, 64, 64)
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:45])
    with pytest.raises(PictureError, match=r"line 1: cannot decode the picture .*a\.png"):
        load_image(tmp_path / "a.png", "line 1")


@pytest.mark.parametrize("task", TASKS)
def test_generated_tasks_are_seeded_and_hold_pictures_out(task):
    def pixels(split, seed=0):
        return {draw().tobytes() for draw in {p.images[0] for p in generate(task, split, 12, seed)}}

    train = pixels("train")
    assert len(train) == 12 and train == pixels("train")
    assert not train & (pixels("val") | pixels("test") | pixels("train", seed=1))
    assert len(generate(task, "train", 12, 0)) >= 4 * 12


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


def numbered(count):
    return [Problem(str(index), "q", "a") for index in range(count)]


def step_of(stream):
    stream.start_step()
    return [(problem.order, problem.id) for problem in stream.draw() + stream.draw(1)]


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3))
def test_a_step_has_no_repeat_and_is_the_same_on_any_number_of_ranks_or_resumed(rows, per_step, ranks):
    single = Stream(numbered(rows), per_step, seed=1)
    several = [Stream(numbered(rows), per_step, 1, rank, ranks) for rank in range(ranks)]
    for _ in range(6):
        resumed = Stream(numbered(rows), per_step, seed=1)
        resumed.position = single.position
        drawn = step_of(single)
        assert len({id for _, id in drawn}) == len(drawn) == min(per_step + 1, rows)
        assert drawn == step_of(resumed) == sorted(entry for stream in several for entry in step_of(stream))


def test_an_epoch_has_every_problem_and_the_next_another_order():
    stream = Stream(numbered(12), 3, seed=0)
    first, second = ([id for _ in range(3) for _, id in step_of(stream)] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == sorted(map(str, range(12)))


def test_real_chartqa_converts_and_reads(real_data, tmp_path):
    from examples.chartqa_to_jsonl import convert

    convert(real_data / "samples/chartqa", tmp_path)
    train, test = (load_problems(str(tmp_path / f"{split}.jsonl"), split) for split in ("train", "test"))
    native = json.loads((real_data / "samples/chartqa/train/train_augmented.json").read_bytes())
    assert [problem.answer for problem in train] == [row["label"] for row in native]
    assert {load_image(problem.images[0]).mode for problem in test} == {"RGB"}
