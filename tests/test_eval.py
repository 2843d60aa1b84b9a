"""`eval.py`, as users call it."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from care import evaluate, train
from care.judge import Judge
from care.judge_config import JudgeError
from care.policy import Policy
from care.statistics import mean_of, paired, pass_at, score

ROOT = Path(__file__).parents[1]
TINY = ["--model", "builtin:tiny", "sampling.max_tokens=6", "prompt.max_pixels=3136"]
SAMPLED = ["sampling.temperature=1", "sampling.samples=2"]


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write_rows(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def run(out, *arguments):
    evaluate.main([*map(str, arguments), "--out", str(out)])
    return json.loads((out / "summary.json").read_text()), lines(out / "predictions.jsonl")


def saved(out, rows, *arguments):
    return run(out, "--responses", write_rows(out.with_suffix(".jsonl"), rows), *arguments)


def answered(answer, gold="1", **columns):
    return {"response": f"<answer>{answer}</answer>", "answer": gold} | columns


@pytest.fixture
def rows(tmp_path):
    for index in range(7):
        Image.new("RGB", (56, 56), (index * 40, 0, 0)).save(tmp_path / f"{index}.png")
    rows = [{"question": f"Is it {index}?", "answer": "yes", "images": [f"{index}.png"]} for index in range(7)]
    return write_rows(tmp_path / "mine.jsonl", rows)


@pytest.fixture
def decoded(monkeypatch):
    """The ids that the model was asked, and a count after which the program is interrupted."""
    answers, log = Policy.answers, {"ids": [], "until": None}

    def watched(self, problems, count=1):
        for index, replies in itertools.islice(answers(self, problems, count), log["until"]):
            log["ids"].append(problems[index].id)
            yield index, replies
        if log["until"] is not None:
            raise KeyboardInterrupt

    monkeypatch.setattr(Policy, "answers", watched)
    return log


def test_eval_repeats_the_last_validation_with_the_saved_prompt(rows, tmp_path):
    keys = [f"run.dir={tmp_path / 'run'}", f"data.val={rows}", "prompt.system=Be brief.", "sampling.max_tokens=6"]
    train.main(["--config", "tiny", "cold_start.steps=2", "run.steps=0", *keys])
    data = ["--model", tmp_path / "run/model", "--data", rows, "sampling.max_tokens=6"]
    summary, predictions = run(tmp_path / "eval", *data)
    entry, last = summary["mine"], lines(tmp_path / "run/metrics.jsonl")[-1]
    assert (entry["accuracy"], entry["count"], entry["interval"]) == (last["val_accuracy"], 7, last["val_interval"])
    assert (entry["prompt"]["system"], entry["prompt"]["max_pixels"]) == ("Be brief.", 12544)
    assert (entry["decoding"]["temperature"], entry["scorer"]["name"]) == (0, "strict")
    assert entry["cut_off"] == sum(line["cut_off"] for line in predictions) / 7 > 0
    validation = lines(tmp_path / "run/validation/step-000000.jsonl")
    assert [(p["id"], p["response"]) for p in predictions] == [(v["id"], v["response"]) for v in validation]

    prompt = run(tmp_path / "own", *data, "--prompt", "benchmark", "--limit", 1)[0]["mine"]["prompt"]
    assert (prompt["system"], prompt["template"], prompt["max_pixels"]) == (None, "{question}", 12544)
    with pytest.raises(SystemExit, match=r"another evaluation \(its weights_hash differs"):
        run(tmp_path / "eval", *TINY, "--data", rows)


def test_generated_tasks(tmp_path):
    summary, predictions = run(tmp_path, *TINY, "--benchmark", "charts,geometry", "--limit", 3)
    assert [line["benchmark"] for line in predictions] == ["charts"] * 3 + ["geometry"] * 3
    assert summary["charts"]["split"] == "test" and len(summary["charts"]["categories"]["kind"]) == 3
    assert run(tmp_path / "one", *TINY, "--data", "generated:charts,pictures=1", "--limit", 1)[0].keys() == {"charts"}


def test_a_killed_evaluation_goes_on_with_the_same_result_on_any_number_of_ranks(rows, tmp_path, decoded):
    command = [*TINY, *SAMPLED, "--data", rows]
    whole = run(tmp_path / "whole", *command)
    assert [(line["id"], line["sample"]) for line in whole[1]] == [(str(i), s) for i in range(7) for s in (0, 1)]
    assert len({line["response"] for line in whole[1]}) == 14

    decoded.update(ids=[], until=3)
    with pytest.raises(SystemExit, match="130"):
        run(tmp_path / "killed", *command)
    (journal,) = (tmp_path / "killed/replies").iterdir()
    journal.write_bytes(journal.read_bytes()[:-9])
    with pytest.raises(SystemExit, match=r"replies of another evaluation \(its decoding.seed differs"):
        run(tmp_path / "killed", *command, "sampling.seed=1")

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    two_ranks = [*torchrun, "--nproc-per-node=2", "eval.py", *command, "--out", tmp_path / "killed"]
    result = subprocess.run(two_ranks, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and "2 of 7 problems" in result.stdout, result.stderr
    assert sorted(len(file.read_bytes().splitlines()) - 1 for file in journal.parent.iterdir()) == [2, 3, 3]
    assert lines(tmp_path / "killed/predictions.jsonl") == whole[1]

    decoded.update(ids=[], until=None)
    assert run(tmp_path / "killed", *command) == whole and not decoded["ids"]


def test_a_bad_picture_stops_the_evaluation_and_mending_it_loses_nothing(rows, tmp_path, decoded):
    command = [*TINY, "--data", rows, "memory.sampler_rows=1", "memory.micro_batch_tokens=1"]
    (tmp_path / "6.png").write_text("not a picture")
    with pytest.raises(SystemExit, match=r"mine\.jsonl, line 7: cannot decode"):
        run(tmp_path / "eval", *command)
    assert decoded["ids"] and not (tmp_path / "eval/summary.json").exists()
    Image.new("RGB", (56, 56)).save(tmp_path / "6.png")
    assert run(tmp_path / "eval", *command)[0]["mine"]["count"] == 7
    assert sorted(decoded["ids"]) == [f"mine/{index}" for index in range(7)]


def test_a_judge_outage_scores_nothing_and_keeps_the_replies(rows, tmp_path, decoded, monkeypatch):
    row = {"question": "Q", "answer": "5", "image": "0.png", "problem_version": "Text Lite"}
    data = write_rows(tmp_path / "testmini.jsonl", [row | {"sample_index": index} for index in range(2)])
    command = [*TINY, "--benchmark", "MathVerse", "--data", data, "judge.model=judge"]

    def outage(self, queries):
        raise JudgeError("the judge is down")

    monkeypatch.setattr(Judge, "ask", outage)
    with pytest.raises(SystemExit, match="the judge is down; the work so far is saved"):
        run(tmp_path / "eval", *command)
    assert not (tmp_path / "eval/summary.json").exists()

    monkeypatch.setattr(Judge, "ask", lambda self, queries: ["", "1"][-len(queries) :])
    entry = run(tmp_path / "eval", *command)[0]["mathverse"]
    assert (entry["accuracy"], entry["judge_unreadable"], entry["split"]) == (0.5, 1, "testmini")
    assert entry["scorer"]["judge"]["model"] == "judge" and len(decoded["ids"]) == 2


def test_a_users_reward_scores_a_model_and_saved_replies(tmp_path):
    (tmp_path / "reward.py").write_text(
        "def even(response, row, *, worth: float = 1):\n"
        "    assert 'official_correct' not in row\n"
        "    return worth, row['number'] % 2 == 0, {'seen': 1}\n"
    )
    reward = [f"reward.function={tmp_path}/reward.py:even", "reward.worth=3"]
    data = write_rows(tmp_path / "odd.jsonl", [{"question": "Q", "number": number} for number in (2, 3, 4, 6)])
    summary, predictions = run(tmp_path / "a", *TINY, "--data", data, *reward)
    assert (summary["odd"]["accuracy"], summary["odd"]["reward"], predictions[0]["parts"]) == (0.75, 3, {"seen": 1})
    again = saved(tmp_path / "b", [line | {"official_correct": True} for line in predictions], *reward)
    assert again[1] == predictions
    samples = [{"id": 1, "response": "x", "number": number, "sample": number} for number in (2, 3, 5)]
    entry = saved(tmp_path / "c", samples, *reward)[0]["c"]
    assert entry["pass_at"]["3"]["accuracy"] == 1 and "majority_vote" not in entry  # it extracts nothing to vote on


def test_saved_responses_keep_their_order_and_never_load_torch(tmp_path):
    rows = [
        {"id": "x", "model": "m", "response": "<answer>y</answer>", "answer": "B", "choices": ["x", "y"]},
        {"id": "x", "model": "n", "response": "", "answer": 1, "official_correct": True, "topic": ["a", "b"]},
        answered("Tampa", ["Florida", "Tampa"], model="m", topic="a"),
    ]
    file, out = write_rows(tmp_path / "r.jsonl", rows), tmp_path / "out"
    program = "import sys; from care.evaluate import main; main(); assert 'torch' not in sys.modules"
    arguments = ["--responses", file, "--benchmark", "b", "--by", "topic", "--out", out]
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=ROOT, check=True)
    verdicts = [(line["id"], line["extracted"], line["correct"]) for line in lines(out / "predictions.jsonl")]
    assert verdicts == [("x", "y", True), ("x", None, False), ("2", "Tampa", True)]
    entry = json.loads((out / "summary.json").read_text())["b"]
    assert (entry["accuracy"], entry["count"], entry["cut_off"]) == (2 / 3, 3, None)
    assert {model: part["accuracy"] for model, part in entry["models"].items()} == {"m": 1, "n": 0}
    assert {topic: part["accuracy"] for topic, part in entry["categories"]["topic"].items()} == {"a": 0.5, "b": 0}


def test_a_benchmark_is_scored_by_its_own_rule(tmp_path):
    assert saved(tmp_path / "a", [answered(103, 100)], "--benchmark", "ChartQA")[0]["chartqa"]["accuracy"] == 1
    assert saved(tmp_path / "b", [answered(103, 100)], "--benchmark", "mine")[0]["mine"]["accuracy"] == 0


def test_wemath_is_scored_by_problem_from_any_column(tmp_path):
    keys = ["2steps_1", "2steps_2", "2steps_multi"]
    rows = [{"ID": 1, "key": key, "answer": "A", "letter": letter} for key, letter in zip(keys, "AAB", strict=True)]
    flags = ["--benchmark", "wemath", "--response-column", "letter"]
    entry = saved(tmp_path / "a", rows, *flags)[0]["wemath"]
    assert (entry["accuracy"], entry["count"], entry["units"], entry["row_accuracy"]) == (0.5, 3, 1, 2 / 3)
    entry = saved(tmp_path / "b", rows, *flags, "--limit", 2)[0]["wemath"]
    assert (entry["accuracy"], entry["units"]) == (1, 0)


@pytest.mark.parametrize("names", [("id", "key"), ("ID", "KEY"), None])
def test_wemath_problems_are_found_under_any_header_or_by_id(tmp_path, names):
    keys = ["2steps_1", "2steps_2", "2steps_multi"]
    places = [dict(zip(names, ["p", key], strict=True)) if names else {"id": f"p/{key}"} for key in keys]
    rows = [answered(value, "A", Option="A. 1; B. 2", **at) for value, at in zip("112", places, strict=True)]
    entry = saved(tmp_path / "wemath", rows)[0]["wemath"]
    assert (entry["accuracy"], entry["units"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("name", "rows", "warning"),
    [
        ("mmmu", [answered("A", "A")], "no row of mmmu has 'choices'"),
        ("MMMU_Pro_10c", [answered("A", "A")], "for the official rule, give --benchmark mmmu_pro"),
        ("mine", [answered(1, id=1), answered(2, id=1)], "number them in a 'sample' column"),
        ("mine", [answered(1, id=1, sample=0), answered(2, id=2, sample=1)], "do not all have the same ids"),
        ("mmmu", [answered("A", "A", choices=["x", "y"], id=1, sample=sample) for sample in (0, 1)], None),
    ],
)
def test_a_figure_that_may_mislead_comes_with_a_warning(tmp_path, capsys, name, rows, warning):
    saved(tmp_path / name, rows)
    said = capsys.readouterr().err
    assert warning in said if warning else not said


@pytest.mark.parametrize(
    ("row", "message"),
    [({"response": ["It is 1", "It is 2"]}, "holds several replies"), ({"answer": None}, "'answer' is empty")],
)
def test_saved_rows_that_have_no_score_are_refused(tmp_path, row, message):
    with pytest.raises(SystemExit, match=f"line 1: .*{message}"):
        saved(tmp_path / "mine", [answered(1) | row])


def test_pass_at_k_and_the_majority_vote(tmp_path):
    answers = {
        "equal forms": ["3", "0.5", "1/2", "4"],
        "outvoted": ["3", "3", "1/2", "4"],
        "blank": ["", "", "", "0.5"],
    }
    rows = [answered(a, "0.5", id=id, sample=s) for id, each in answers.items() for s, a in enumerate(each)]
    entry = saved(tmp_path / "mine", rows)[0]["mine"]
    assert (entry["count"], entry["units"], entry["accuracy"]) == (3, 3, pytest.approx(4 / 12))
    passes = {k: figures["accuracy"] for k, figures in entry["pass_at"].items()}
    assert passes == pytest.approx({"1": 4 / 12, "2": (5 / 6 + 1 / 2 + 1 / 2) / 3, "4": 1})
    assert entry["majority_vote"]["accuracy"] == 2 / 3
    shuffled = rows[1::2][::-1] + rows[::2]  # as a pool of workers finishes them
    again = saved(tmp_path / "shuffled", shuffled)[0]["shuffled"]
    assert (again["pass_at"], again["majority_vote"]) == (entry["pass_at"], entry["majority_vote"])
    assert [line["id"] for line in saved(tmp_path / "first", shuffled, "--limit", 1)[1]] == ["blank"] * 4
    assert "pass_at" not in saved(tmp_path / "ragged", rows[:-1])[0]["ragged"]


def paper_rows(vision_answer):
    row = {"choices": ["x", "y"], "id": "1"}
    rows = [answered("A", "A", benchmark=name, **row) for name in ("mathvista", "mathverse", "mathvision", "mmmu")]
    rows += [answered("A", "A", benchmark="mmmu_pro", setting="standard (10 options)", **row)]
    return rows + [answered(vision_answer, "A", benchmark="mmmu_pro", setting="vision", **row)] * 3


def test_the_papers_mean_weighs_its_six_benchmarks_alike_and_needs_them_all(tmp_path, capsys):
    mean = saved(tmp_path / "a", paper_rows("B"))[0]["paper_mean"]
    assert (mean["accuracy"], mean["count"], mean["benchmarks"]["mmmu_pro_vision"]) == (5 / 6, 8, 0)
    assert "paper_mean" not in saved(tmp_path / "five", paper_rows("B")[:5])[0]
    with pytest.raises(SystemExit, match="no rows of mmmu, only of mathvista"):
        saved(tmp_path / "other", paper_rows("B")[:1], "--benchmark", "mmmu")
    assert list(saved(tmp_path / "one", paper_rows("B"), "--benchmark", "mmmu")[0]) == ["mmmu"]
    saved(tmp_path / "b", paper_rows("A"))
    evaluate.main(["--compare", str(tmp_path / "a"), str(tmp_path / "b")])
    assert "paper_mean: 83.3% to 100.0%, +16.7 points" in capsys.readouterr().out


def test_a_half_of_mmmu_pro_takes_only_its_own_setting(tmp_path):
    entry = saved(tmp_path / "a", paper_rows("B")[4:], "--benchmark", "mmmu_pro_standard")[0]["mmmu_pro_standard"]
    assert (entry["accuracy"], entry["count"]) == (1, 1)
    with pytest.raises(SystemExit, match="only of MMMU-Pro's other setting"):
        saved(tmp_path / "b", paper_rows("B")[5:], "--benchmark", "mmmu_pro_standard")


def test_two_runs_are_compared_question_by_question(tmp_path):
    saved(tmp_path / "a", [answered(int(id < 3), id=id) for id in range(12)], "--benchmark", "mine")
    saved(tmp_path / "b", [answered(int(0 < id < 10), id=id) for id in reversed(range(12))], "--benchmark", "mine")
    saved(tmp_path / "c", [answered(1, id=id + 1) for id in range(12)], "--benchmark", "mine")
    a, b, c, out = (str(tmp_path / name) for name in ("a", "b", "c", "out"))
    evaluate.main(["--compare", a, b, "--out", out])
    gain = json.loads((tmp_path / "out/comparison.json").read_text())["mine"]
    assert (gain["difference"], gain["won"], gain["lost"], gain["p_value"]) == (0.5, 7, 1, 2 * 9 / 256)
    for arguments, message in [([a, c], "the id '0' is missing"), ([b, a, "--out", out], "another evaluation")]:
        with pytest.raises(SystemExit, match=message):
            evaluate.main(["--compare", *arguments])


def test_no_other_results_are_overwritten(tmp_path):
    first = saved(tmp_path / "mine", [answered(1), answered(2)])
    assert saved(tmp_path / "mine", [answered(1), answered(2)]) == first
    for rows, flags in [([1, 1], []), ([1, 2], ["--limit", 1]), ([1, 2], ["--benchmark", "chartqa"])]:
        with pytest.raises(SystemExit, match="another evaluation"):
            saved(tmp_path / "mine", map(answered, rows), *flags)
    assert lines(tmp_path / "mine/predictions.jsonl") == first[1]
    theirs = write_rows(tmp_path / "predictions.jsonl", [answered(1)])
    with pytest.raises(SystemExit, match=r"files that eval\.py did not write"):
        run(tmp_path, "--responses", theirs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--responses r.jsonl --benchmark mathvsita", "'mathvsita' is not a benchmark, but 'mathvista' is"),
        ("--responses r.jsonl --response-column reply", "r.jsonl, line 1: the field 'reply' is missing"),
        ("--responses r.jsonl --benchmark mmmu,chartqa", "its rows need a 'benchmark' column"),
        ("--responses r.jsonl sampling.max_tokens=1", "sampling.max_tokens would change nothing"),
        ("--responses r.jsonl reward.judge=true", "this needs a judge"),
        ("--responses some/name", "there is no such file"),
        ("--model m --benchmark docvqa", "'docvqa' is no file and not one of mathvista"),
        ("--model m --benchmark mmmu,chartqa --data .", "has no folder named mmmu"),
        ("--model m --benchmark mathvista --data r.jsonl", "r.jsonl, line 1: the field 'question' is missing"),
        ("--model m --benchmark charts sampling.samples=4", "needs a sampling.temperature"),
        ("--model m --benchmark charts sampling.max_token=4", "the nearest valid one is sampling.max_tokens"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "r.jsonl", [answered(1)])
    with pytest.raises(SystemExit, match=message):
        run(tmp_path / "out", *arguments.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "least"), [("mathvista", 0.92), ("mathvision", 0.98), ("mmmu_pro", 0.97)])
def test_real_responses_get_the_published_verdicts(real_data, tmp_path, name, least):
    file = real_data / f"graded/{name}.jsonl"
    pairs = list(zip(run(tmp_path, "--responses", file)[1], lines(file), strict=True))
    assert all(ours["id"] == theirs["id"] for ours, theirs in pairs)
    assert sum(ours["correct"] == theirs["official_correct"] for ours, theirs in pairs) >= least * len(pairs)


@pytest.mark.parametrize(
    ("name", "column", "published"), [("chartqa", "response", 87.84), ("wemath", "official_extraction", 32.19)]
)
def test_real_responses_get_the_published_totals(real_data, tmp_path, name, column, published):
    summary, _ = run(tmp_path, "--responses", real_data / f"graded/{name}.jsonl", "--response-column", column)
    assert round(100 * summary[name]["accuracy"], 2) == published


@pytest.mark.parametrize("name", ["mmmu", "logicvista"])
def test_predictions_hold_all_that_scoring_them_again_needs(real_data, tmp_path, name):
    _, predictions = run(tmp_path / "a", "--responses", real_data / f"graded/{name}.jsonl")
    assert run(tmp_path / "b", "--responses", tmp_path / "a/predictions.jsonl")[1] == predictions


def test_wilson_interval():
    assert score([True] * 50 + [False] * 50)["interval"] == pytest.approx([0.4038, 0.5962], abs=1e-4)
    assert score([False] * 10)["interval"] == pytest.approx([0, 0.2775], abs=1e-4)


def test_pass_at_k_is_the_share_of_subsets_with_a_right_sample():
    subsets = list(itertools.combinations([True] * 2 + [False] * 5, 3))
    assert pass_at(3, right=2, samples=7) == pytest.approx(sum(map(any, subsets)) / len(subsets))


def test_paired_intervals():
    gain = paired([0] * 30 + [1] * 10 + [1] * 58, [1] * 30 + [0] * 10 + [1] * 58)
    half = 1.959964 * (30.5 + 10.5 - 20**2 / 100) ** 0.5 / 100  # Wald's, with half a question added to each cell
    assert gain["interval"] == pytest.approx([0.2 - half, 0.2 + half])
    assert paired([1, 0], [1, 0])["p_value"] == 1 and paired([1, 0], [1, 0])["interval"][1] > 0.4
    assert mean_of([0.5, 0.7], [[0.47, 0.56], [0.66, 0.78]])[1] == pytest.approx([0.575, 0.65])
