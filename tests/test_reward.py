"""The default reward, a judge's second opinion, and a user's own function."""

from pathlib import Path

import pytest
from support import problem

from care.data import Problem
from care.errors import InputError
from care.reward import Reward, RewardConfig, reward_keys

EXAMPLE = f"{Path(__file__).parents[1]}/examples/box_reward.py:overlap"


def tagged(answer):
    return f"<think>So.</think><answer>{answer}</answer>"


def own_reward(function, **keys):
    return Reward(reward_keys({"function": function})(function=function, **keys), "tags")


def written(folder, body):
    (folder / "mine.py").write_text(f"def reward(response, row):\n    {body}\n")
    return own_reward(f"{folder}/mine.py:reward")


def test_correctness_and_format_are_weighed():
    scores = Reward(RewardConfig(), "tags")([problem(0)] * 4, [tagged(4), "<answer>4</answer>", tagged(5), "Five."])
    assert [(score.reward, score.correct) for score in scores] == [(1, True), (0.9, True), (0.1, False), (0, False)]


def test_a_row_that_asks_for_a_box_is_paid_for_one(qwen):
    row = problem(0, "Find x. Reason in <think>, and put the final answer in \\boxed{}.", system="You are terse.")
    boxed, tags = Reward(RewardConfig(), "tags")([row] * 2, ["<think>So.</think>\\boxed{4}", tagged(4)])
    assert (boxed.reward, tags.reward) == (1, 0.9)
    said = qwen.chat.text.decode(qwen.chat.prompt(row).ids.tolist())[0]
    assert "system\nYou are terse." in said and said.count("<think>") == 1 and "<answer>" not in said


def test_the_judge_hears_only_free_answers_that_the_verifier_refused():
    class Referee:
        def agrees(self, cases):
            self.heard = [answer for _, answer in cases]
            return [True, False, None]

    judge, free, choice = Referee(), problem(0, answer="the red bar"), problem(0, answer="A", choices=("x", "y"))
    replies = [tagged(answer) for answer in ("the red bar", "crimson one", "blue", "green", "B")] + ["<think>Hm"]
    scores = Reward(RewardConfig(judge=True), "tags", judge)([free] * 4 + [choice, free], replies)
    assert judge.heard == ["crimson one", "blue", "green"]
    assert [score.correct for score in scores] == [True, True, False, False, False, False]
    assert [score.parts.get("judge_unreadable") for score in scores] == [None, 0, 0, 1, None, None]


def test_the_example_reads_its_own_column_and_key():
    row, replies = Problem("p", "Where?", "", extra={"box": [0, 0, 10, 10]}), [tagged("[0, 0, 10, 6]"), "Nowhere."]
    close, missing = own_reward(EXAMPLE)([row] * 2, replies)
    assert (close.reward, close.correct, close.parts) == (pytest.approx(0.64), True, {"iou": 0.6})
    assert (missing.reward, missing.correct) == (0, False)
    assert not own_reward(EXAMPLE, threshold=0.7)([row], replies[:1])[0].correct


def test_a_function_cannot_change_the_row_for_the_next_reply(tmp_path):
    row = Problem("p", "q", "", extra={"left": [1, 2]})
    assert [score.reward for score in written(tmp_path, "return row['left'].pop(), True")([row] * 2, "ab")] == [2, 2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return row['nope']", r"rows.csv, line 4: .*mine.py:reward raised KeyError\('nope'\) at line 2"),
        ("return 1.0", r"must return \(reward, correct\).* it returned 1.0"),
        ("return float('nan'), True", "must return"),
        ("return 1, 0.5", "must return"),
        ("return 1, True, {'part': 'text'}", "must return"),
    ],
)
def test_a_fault_in_the_function_stops_and_is_never_a_zero(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        written(tmp_path, body)([Problem("p", "q", "", origin="rows.csv, line 4")], ["reply"])


@pytest.mark.parametrize("parameters", ["response", "data_source, solution, ground_truth", "*, response, row"])
def test_a_function_that_cannot_be_called_is_refused_with_the_config(tmp_path, parameters):
    (tmp_path / "mine.py").write_text(f"def reward({parameters}):\n    return 1, True\n")
    with pytest.raises(InputError, match=r"mine.py:reward must take \(response, row\)"):
        reward_keys({"function": f"{tmp_path}/mine.py:reward"})


def test_a_type_that_was_never_imported_is_named(tmp_path):
    (tmp_path / "mine.py").write_text("def reward(response: str, row: Row):\n    return 1, True\n")
    with pytest.raises(InputError, match=r"mine.py:reward: .*'Row' is not defined"):
        reward_keys({"function": f"{tmp_path}/mine.py:reward"})
