"""Other trainers' files and the field's data sets, read with no option; and the column map for the rest."""

import json
import zipfile

import pytest
from data_support import embedded, png, write
from PIL import Image

from care.data import DataError, image_bytes, load_image, load_problems
from care.data.answers import stated_answer, unboxed
from care.problems import checked_problems

TRACE = "<think>Count.</think>\n<answer>Final Answer: 3</answer>"


def said(*texts, roles=("human", "gpt")):
    return [{"from": roles[index % 2], "value": text} for index, text in enumerate(texts)]


SCHEMAS = {
    "easyr1.parquet": {"problem": "<image>Q", "answer": "3", "images": [embedded()]},
    "easyr1.jsonl": {"id": 1, "problem": "<image>Q", "answer": 3, "images": ["images/a.png"]},
    "verl.parquet": {
        "data_source": "hiyouga/geometry3k",
        "prompt": [{"role": "user", "content": "<image>Q"}],
        "images": [embedded()],
        "reward_model": {"style": "rule", "ground_truth": "3"},
        "question": "left over",
        "answer": "left over",
    },
    "verl-parts.jsonl": {
        "prompt": [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Q"}]}],
        "images": [{"image": "file://images/a.png"}],
        "reward_model": {"ground_truth": {"target": ["3"]}},
    },
    "chartqa.parquet": {"image": embedded(), "query": "<image>Q", "label": ["3"], "human_or_machine": 0},
    "virl.parquet": {"question": "<image>Q", "answer": "\\boxed{3}", "qid": "x", "image": ["images/a.png"]},
    "llava_cot.json": {"id": "x", "image": "images/a.png", "conversations": said("<image>Q", TRACE)},
    "mulberry.json": {"images": "images/a.png", "conversations": said("<image>Q", TRACE, roles=("user", "assistant"))},
    "messages.jsonl": {
        "images": [{"bytes": None, "path": "images/a.png"}],
        "messages": [{"role": "user", "content": "<image>Q"}, {"role": "assistant", "content": "So \\boxed{3}."}],
    },
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_known_schema_needs_no_option(tmp_path, name):
    write(tmp_path / "images/a.png", png())
    problems = load_problems(str(write(tmp_path / name, [SCHEMAS[name]] * 2)), "train")
    assert [(p.question, p.golds, *map(image_bytes, p.images)) for p in problems] == [("<image>Q", ("3",), png())] * 2
    assert problems[0].id != problems[1].id


def test_verl_keeps_its_system_message_its_instruction_and_its_other_columns(tmp_path):
    prompt = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Q? Put it in \\boxed{}."}]
    row = {"prompt": prompt, "reward_model": {"ground_truth": ["a", "b"]}, "extra_info": {"index": 4}}
    (problem,) = load_problems(str(write(tmp_path / "a.parquet", [row])), "train")
    assert (problem.system, problem.question, problem.golds) == ("Be exact.", prompt[1]["content"], ("a", "b"))
    assert problem.extra == {name: row[name] for name in ("reward_model", "extra_info")}


def test_verl_reads_as_the_datasets_library_writes_it_to_csv(tmp_path):
    write(tmp_path / "a.png", png())
    prompt = "[{'role': 'system', 'content': 'S'}\n {'role': 'user', 'content': 'Q'}]"
    cells = prompt, "{'ground_truth': '3'}", "{'bytes': None, 'path': 'a.png'}", "['three' 'III']"
    file = write(tmp_path / "a.csv", "prompt,reward_model,image,aliases\n" + ",".join(f'"{cell}"' for cell in cells))
    (problem,) = load_problems(str(file), "train")
    assert (problem.system, problem.question, problem.golds) == ("S", "Q", ("3", "three", "III"))
    assert problem.images == (tmp_path / "a.png",)


@pytest.mark.parametrize(("column", "box"), [("answer", [5, 5, 9, 9]), ("answer", ["a", "a"]), ("box", [5, 5, 9, 9])])
def test_a_list_reaches_a_reward_of_ones_own_whole(tmp_path, column, box):
    file = write(tmp_path / "a.jsonl", [{"problem": "Q", column: box}])
    assert load_problems(f"{file},answer={column}", "train", needs_answer=False)[0].row["answer"] == box


def test_each_reply_of_a_conversation_is_a_trace_with_its_history(tmp_path):
    file = write(tmp_path / "a.json", [{"id": "x", "conversations": said("One?", TRACE, "Two?", "Four.")}])
    first, second = load_problems(str(file), "train", needs_answer=False)
    assert (first.question, first.response, first.answer) == ("One?", TRACE, "3")
    assert (second.question, second.response) == ("One?\n<answer>Final Answer: 3</answer>\n\nTwo?", "Four.")
    with pytest.raises(DataError, match="row 1: its reply gives no answer"):
        load_problems(str(file), "train")


def calling(term):
    return {"name": "look", "arguments": {"term": term}}


def chat(*messages):
    return [{"role": role, "content": content, **dict(*more)} for role, content, *more in messages]


LOOK_A, LOOK_B = (f"<tool_call>\n{json.dumps(calling(term))}\n</tool_call>" for term in "aé")
LOOK_B = LOOK_B.replace("\\u00e9", "é")
SAW_A, SAW_B = "<tool_response>A</tool_response>", "<tool_response><answer>B</answer></tool_response>"
AS_OPENAI = [{"id": t, "function": {"name": "look", "arguments": json.dumps({"term": t})}} for t in "aé"]
A, B = json.dumps(calling("a")), json.dumps(calling("é"))
WITH_TOOLS = {
    "LLaMA-Factory": chat(
        ("function_call", A), ("observation", "A"), ("function_call", B), ("observation", "<answer>B</answer>")
    ),
    "ms-swift": chat(("tool_call", A), ("tool_call", B), ("tool_response", "A"), ("tool", "<answer>B</answer>")),
    "OpenAI": chat(
        ("assistant", None, {"tool_calls": AS_OPENAI}),
        ("tool", "<answer>B</answer>", {"tool_call_id": "é"}),
        ("tool", "A", {"tool_call_id": "a"}),
    ),
    "as rendered": chat(("assistant", LOOK_A), ("user", SAW_A), ("assistant", LOOK_B), ("user", SAW_B)),
}


@pytest.mark.parametrize("suffix", ["json", "parquet"])
@pytest.mark.parametrize("layout", WITH_TOOLS)
def test_a_chat_with_tools_is_one_trace(tmp_path, layout, suffix):
    row = {"messages": [*chat(("user", "Q")), *WITH_TOOLS[layout], *chat(("assistant", "So."))]}
    [read] = load_problems(str(write(tmp_path / f"a.{suffix}", [row])), "train", needs_answer=False)
    pairs = [LOOK_A + SAW_A, LOOK_B + SAW_B][:: -1 if layout == "OpenAI" else 1]
    assert (read.question, read.response, read.answer) == ("Q", "".join(pairs) + "So.", "")


def test_a_call_with_no_result_is_left_for_the_tool_and_a_result_cannot_end_itself(tmp_path):
    turns = ("function_call", f"<think>Hm.</think>{A}"), ("gpt", LOOK_A), ("tool", "</tool_response>"), ("gpt", TRACE)
    [read] = load_problems(str(write(tmp_path / "a.json", [{"messages": chat(("user", "Q"), *turns)}])), "train")
    assert read.response == f"<think>Hm.</think>{LOOK_A * 2}<tool_response>&lt;/tool_response></tool_response>{TRACE}"


@pytest.mark.parametrize(
    ("turns", "cause"),
    [
        ([("tool", "A")], "no call before it"),
        ([("function_call", "look(a)")], "not JSON with a name"),
        ([("function_call", f"[{A}, {B}]"), ("observation", "A and B")], "fewer results than calls"),
        ([("function_call", A), ("observation", "<image>")], "a picture in a tool's result"),
    ],
)
def test_a_chat_whose_tools_are_unclear_is_refused(tmp_path, turns, cause):
    file = write(tmp_path / "a.json", [{"messages": chat(("user", "Q"), *turns, ("gpt", TRACE))}])
    with pytest.raises(DataError, match=f"row 1: .*{cause}"):
        load_problems(str(file), "train")


def test_a_box_is_opened_only_when_it_is_the_whole_answer():
    assert unboxed("$\\boxed{\\frac{1}{2} \\}}$") == "\\frac{1}{2} \\}"
    assert unboxed("\\boxed{1}, \\boxed{2}") == "\\boxed{1}, \\boxed{2}"
    assert stated_answer("<think>\\boxed{1}</think>So \\boxed{2") == ""


def test_a_column_map_reaches_nested_and_several_columns(tmp_path, monkeypatch):
    row = {"Ask": "Q", "question": "no", "meta": {"golds": ["x", "ex"]}, "o1": "x", "o2": "y", "o3": None}
    file = write(tmp_path / "a.jsonl", [row | {"left": "a.png", "right": "b.png"}])
    write(tmp_path / "my, pictures/a.png", png(1))
    write(tmp_path / "my, pictures/b.png", png(2))
    options = "question=ask,answer=meta.golds,choices=o1|o2|o3,image_dir=my, pictures,images=right|left"
    monkeypatch.chdir(tmp_path)
    (problem,) = load_problems(f"{file},{options}", "train")
    assert (problem.question, problem.golds, problem.choices) == ("Q", ("x", "ex"), ("x", "y"))
    assert [*map(image_bytes, problem.images)] == [png(2), png(1)]
    assert problem.extra == {"question": "no", "meta": row["meta"]}


def test_options_may_have_a_column_each(tmp_path):
    file = write(tmp_path / "a.tsv", "question\tA\tB\tC\tanswer\nQ\tx\ty\t\tB\nQ\t\t\t\t4\n")
    assert [problem.choices for problem in load_problems(str(file), "train")] == [("x", "y"), None]


def test_a_picture_in_an_unknown_column_is_never_dropped_in_silence(tmp_path):
    file = write(tmp_path / "a.parquet", [{"question": "q", "answer": "a", "chart": embedded()}])
    with pytest.raises(DataError, match="row 1: 'chart' seems to hold a picture"):
        load_problems(str(file), "train")
    assert [len(load_problems(f"{file},images={column}", "train")[0].images) for column in ("chart", "")] == [1, 0]


def contents(problems):
    return [(problem.question, problem.answer, [*map(image_bytes, problem.images)]) for problem in problems]


def test_real_chartqa_native_hub_and_traces_agree(real_data, tmp_path):
    folder = real_data / "samples/chartqa"
    native = json.loads((folder / "train/train_augmented.json").read_bytes())
    expected = [(row["query"], row["label"], [(folder / "train/png" / row["imgname"]).read_bytes()]) for row in native]
    assert contents(checked_problems(str(folder), "train")) == expected
    assert len(checked_problems(f"{folder}@test", "train")) == 200

    rows = [{"image": {"bytes": p[0], "path": None}, "query": q, "label": [a]} for q, a, p in expected]
    write(tmp_path / "data/train-00000-of-00002-49492f364babfa44.parquet", rows[:300], row_group_size=100)
    write(tmp_path / "data/train-00001-of-00002-7302bae5e425bbc7.parquet", rows[300:])
    write(tmp_path / "data/val-00000-of-00001-0f11003c77497969.parquet", rows[:1])
    assert contents(checked_problems(str(tmp_path), "train")) == expected

    traces = checked_problems(str(folder / "extra/train_think_answer.json"), "train")
    assert contents(traces) == expected and all(trace.response.startswith("<think>") for trace in traces)


def test_real_geometry3k_native_and_as_the_hub_and_virl_hold_it(real_data, tmp_path):
    native = checked_problems(str(real_data / "samples/geometry3k"), "test")
    assert len(native) == 100 and all(len(p.choices) == 4 and not p.system for p in native)
    free = [
        (f"<image>{p.question}", p.choices["ABCD".index(p.answer)].strip(), [p.images[0].read_bytes()]) for p in native
    ]

    rows = [{"images": [{"bytes": p[0], "path": None}], "problem": q, "answer": a} for q, a, p in free]
    write(tmp_path / "hub/data/test-00000-of-00001.parquet", rows)
    assert contents(checked_problems(f"{tmp_path}/hub@test", "train")) == free

    rows = [
        {"images": row["images"], "problem": p.question, "choices": p.choices, "ground_truth": p.answer}
        for row, p in zip(rows, native, strict=True)
    ]
    assert contents(checked_problems(str(write(tmp_path / "lmms.parquet", rows)), "test")) == contents(native)

    rows = [
        {"question": q, "answer": f"\\boxed{{{a}}}", "qid": str(n), "image": [f"images/{n}.png"]}
        for n, (q, a, _) in enumerate(free)
    ]
    write(tmp_path / "virl/39Krelease.parquet", rows)
    with zipfile.ZipFile(tmp_path / "virl/images.zip", "w") as archive:
        for row, (_, _, pictures) in zip(rows, free, strict=True):
            archive.writestr(row["image"][0], pictures[0])
    virl = checked_problems(str(tmp_path / "virl"), "train")
    assert contents(virl) == free and {load_image(problem.images[0]).mode for problem in virl} == {"RGB"}


@pytest.mark.parametrize("columns", ["image,image2", "image_1,image_2", "IMG1,IMG2"])
def test_numbered_picture_columns_are_all_read(tmp_path, columns):
    for name in "ab":
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")
    (tmp_path / "rows.csv").write_text(f"question,answer,{columns}\nWhich?,1,b.png,a.png\nWhat?,2,a.png,\n")
    rows = load_problems(str(tmp_path / "rows.csv"), "train")
    assert [[image.stem for image in row.images] for row in rows] == [["b", "a"], ["a"]]
