"""Validation on named sets, on a held-out share, and by a user's own reward."""

import json
import random
import shutil

import pytest
from support import noise

from care import train
from care.data import Problem, generate
from care.errors import InputError
from care.holdout import hold_out

QUICK = ["--config", "tiny", "cold_start.steps=0", "sampling.max_tokens=4", "data.prompts_per_step=2"]


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_no_picture_is_on_both_sides_even_under_another_name_or_through_another_row(tmp_path):
    for number in range(40):
        noise(number, (8, 8)).save(tmp_path / f"a{number}.png")
        shutil.copy(tmp_path / f"a{number}.png", tmp_path / f"b{number}.png")
    files = [[f"{side}{number}"] for number in range(40) for side in "ab"]
    files += [[f"a{number}", f"b{number + 1}"] for number in range(39) if number % 4 < 3]
    rows = [Problem(str(n), "q", "a", tuple(tmp_path / f"{name}.png" for name in own)) for n, own in enumerate(files)]
    sides = hold_out(rows, 0.3)
    seen = [{image.stem[1:] for row in side for image in row.images} for side in sides]
    assert not seen[0] & seen[1] and [len(side) for side in sides] == [77, 33]
    random.Random(0).shuffle(rows)
    assert {row.id for row in hold_out(rows, 0.3)[1]} == {row.id for row in sides[1]}


def test_text_rows_are_held_out_by_question_and_one_picture_cannot_be_split():
    rows = [Problem(f"{n}{end}", f"What is {n}?{end}", "a") for n in range(20) for end in ("", " ")]
    kept, held = hold_out(rows, 0.1)
    assert len(held) == 4 and not {row.question.strip() for row in kept} & {row.question.strip() for row in held}
    with pytest.raises(InputError, match=r"data\.val_share: the 16 rows form 1 groups"):
        hold_out(generate("charts", "train", pictures=1, seed=0), 0.2)


def test_named_sets_and_a_held_out_share_are_scored_apart(tmp_path, capsys):
    sets = "generated:charts,pictures=1,name=bars + generated:geometry,pictures=1"
    data = ["data.train=generated:charts,pictures=4", "data.val_share=0.25", "data.prompts_per_step=64"]
    train.main([*QUICK, *data, f"data.val={sets}", f"run.dir={tmp_path}", "run.steps=1", "method.group_size=2"])
    last = lines(tmp_path / "metrics.jsonl")[-1]
    counts = {name: score["count"] for name, score in last["val_sets"].items()}
    assert list(counts) == ["bars", "geometry", "held out of charts"] and sum(counts.values()) == last["val_count"]
    held = {line["id"] for line in lines(tmp_path / "validation/step-000001.jsonl") if line["set"].startswith("held")}
    trained = {line["problem_id"] for line in lines(tmp_path / "rollouts/step-000001.jsonl")}
    assert (len(held), len(trained)) == (16, 48) and not held & trained
    assert "  bars: " in capsys.readouterr().out


def test_a_users_reward_trains_and_validates_on_rows_with_no_answer(tmp_path):
    (tmp_path / "rows.csv").write_text("question,goal\nSay it.,3\nSay more.,40\n")
    (tmp_path / "mine.py").write_text(
        "def near(response, row, *, scale: float = 1):\n"
        "    gap = abs(len(response) - int(row['goal']))\n"
        "    return -scale * gap, row['goal'] == '3', {'gap': gap}\n"
    )
    command = [*QUICK, "method.name=grpo", f"run.dir={tmp_path / 'run'}", "run.steps=1", "reward.scale=2"]
    command += [f"data.{key}={tmp_path / 'rows.csv'}" for key in ("train", "val")]
    with pytest.raises(SystemExit, match="answer"):
        train.main([word for word in command if not word.startswith("reward")])
    train.main([*command, f"reward.function={tmp_path}/mine.py:near"])
    last = lines(tmp_path / "run/metrics.jsonl")[-1]
    assert last["accuracy"] == last["val_accuracy"] == 0.5 and last["grad_norm"] > 0
    assert last["reward"] == -2 * last["reward_gap"] < 0 and last["val_reward"] == -2 * last["val_reward_gap"]

    (tmp_path / "mine.py").write_text((tmp_path / "mine.py").read_text() + "\n")
    with pytest.raises(SystemExit, match=r"the contents of reward\.function"):
        train.main([*command, f"reward.function={tmp_path}/mine.py:near"])
