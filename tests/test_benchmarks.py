"""The adapters: on small files made here, and on real rows in both the native layout and the hub's."""

import io
import json
import shutil

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from PIL import Image

from care.data import DataError, image_bytes, load_image
from care.data.benchmarks import BENCHMARKS, load_benchmark, load_entries
from care.prompting import PromptConfig
from care.verifiers.official import SCORERS

COUNTS = {"mathvista": 100, "mathverse": 80, "mathvision": 100, "mmmu": 7, "mmmu_pro": 22, "mmmu_pro_standard": 12}
COUNTS |= {"mmmu_pro_vision": 10, "wemath": 91, "logicvista": 60, "chartqa": 200, "geometry3k": 100}


def stored(width):
    """A picture as the hub keeps it, known by its width."""
    Image.new("RGB", (width, 8)).save(buffer := io.BytesIO(), "PNG")
    return {"bytes": buffer.getvalue(), "path": None}


def parquet(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), file)
    return str(file)


def entry(name, tmp_path, row):
    (only,) = load_entries(name, parquet(tmp_path / "rows.parquet", [row]))
    return only


def seen(entry, own_prompt=False):
    """The user's turn, with each picture as its width in brackets."""
    problem = entry.asked(own_prompt)
    first, *texts = PromptConfig(template="{question}").user_turn(problem)
    return first + "".join(f"[{load_image(i).width}]{text}" for i, text in zip(problem.images, texts, strict=True))


def mmmu_row(**columns):
    row = {"id": "validation_Art_Theory_1", "question": "Q <image 1>", "options": "['x', 'y']", "answer": "A"}
    return row | {"image_1": stored(11), "image_2": stored(12), "image_3": stored(13), "image_4": None} | columns


def test_every_benchmark_has_a_scorer():
    assert {benchmark.scorer for benchmark in BENCHMARKS.values()} == SCORERS.keys()


def test_markers_are_resolved_by_number_wherever_they_stand(tmp_path):
    row = mmmu_row(question="Is <image 2> like", options="['<image 3>', '<image 1> or <image 2>']")
    standard = entry("mmmu_pro", tmp_path, row)
    assert seen(standard) == "Is [12] like\nA. [13]\nB. [11] or [12]"
    assert seen(standard, own_prompt=True).startswith(seen(standard) + "\nAnswer with the option letter")


def test_a_picture_of_the_explanation_is_not_shown(tmp_path):
    only = entry("mmmu", tmp_path, mmmu_row(explanation="See <image 2>."))
    assert seen(only) == "Q [11]\nA. x\nB. y"
    assert only.problem.extra == {"subject": "Art_Theory"}


@pytest.mark.parametrize(
    ("columns", "golds", "choices"),
    [
        ({"options": "[]", "answer": "['24/7', '3.429']"}, ("24/7", "3.429"), None),
        ({"options": "[]", "answer": "[1, 2]"}, ("[1, 2]",), None),
        ({"options": "[['A', 'B', 'Neither']]"}, ("A",), ("A", "B", "Neither")),
    ],
)
def test_mmmu_lists_written_as_text(tmp_path, columns, golds, choices):
    problem = entry("mmmu", tmp_path, mmmu_row(**columns)).problem
    assert (problem.golds, problem.choices) == (golds, choices)


def test_mmmus_own_prompts(tmp_path):
    by_letter = "Q [11]\n(A) x\n(B) y\n\nAnswer with the option's letter from the given choices directly."
    assert seen(entry("mmmu", tmp_path, mmmu_row()), own_prompt=True) == by_letter
    in_brief = "Q [11]\nAnswer the question using a single word or phrase."
    assert seen(entry("mmmu", tmp_path, mmmu_row(options="[]")), own_prompt=True) == in_brief


def test_the_vision_setting_shows_only_the_picture_and_is_scored_with_its_options(tmp_path):
    row = {"id": "test_Art_1", "image": stored(9), "options": "['oak', 'elm']", "answer": "B"}
    only = entry("mmmu_pro_vision", tmp_path, row)
    assert only.problem.choices == ("oak", "elm")
    assert "oak" not in seen(only) + seen(only, own_prompt=True)


@pytest.mark.parametrize(
    ("question", "shown"),
    [("How many?\n<image1>", "[9]How many?"), ("<image1> or <image2>?", "[9][image 1] or [image 2]?")],
)
def test_mathvision_has_one_file_however_many_markers(tmp_path, question, shown):
    row = {"id": "1", "question": question, "options": [], "answer": "2", "image": "x.jpg", "decoded_image": stored(9)}
    assert seen(entry("mathvision", tmp_path, row)) == shown


def test_our_mathvista_prompt_gives_the_unit_and_the_precision(tmp_path):
    row = {"pid": "1", "question": "Far?", "answer": "1.2", "unit": "m", "precision": 1.0, "decoded_image": stored(9)}
    assert seen(entry("mathvista", tmp_path, row)) == "[9]Far? (Unit: m)\nGive the answer to one decimal place."


@pytest.mark.parametrize(
    ("option", "shown"),
    [("A. 1; 2;B. 3;   C. None", "A. 1; 2\nB. 3\nC. None"), ("A. 1; B. 2; E. None", "A. 1; B. 2; E. None")],
)
def test_wemath_options_keep_their_letters(tmp_path, option, shown):
    row = {"ID": "2steps_1", "key": "2steps_1", "question": "Q", "option": option, "answer": "A"}
    assert seen(entry("wemath", tmp_path, row | {"image_path": stored(9)})) == f"[9]Q\n{shown}"


def test_a_limit_keeps_the_rows_of_a_problem_together(tmp_path):
    row = {"question": "Q", "option": "A. 1; B. 2", "answer": "A", "image_path": stored(9)}
    rows = [row | {"ID": id, "key": f"2steps_{step}"} for step in (1, 2, "multi") for id in "pq"]
    entries = load_entries("wemath", parquet(tmp_path / "rows.parquet", rows), limit=4)
    assert [entry.problem.id for entry in entries] == ["p/2steps_1", "q/2steps_1", "p/2steps_2", "p/2steps_multi"]


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("mmmu", [mmmu_row(question="<image 4>")], "row 1: the text names <image 4>, and there is no picture"),
        ("mmmu", [mmmu_row(answer="?")], "row 1: the answers of this split are withheld"),
        ("mmmu", [mmmu_row(), mmmu_row()], "row 2: the id 'validation_Art_Theory_1' is already used"),
        ("mmmu_pro_vision", [mmmu_row()], "row 1: the field 'image' is missing"),
        ("logicvista", [{"question": "Q", "answer": "A", "imagename": "gone.png"}], "gone.png does not exist"),
        ("mathverse", [{"sample_index": "1", "question": "Q", "answer": "A", "image": ""}], "'image' is empty"),
    ],
)
def test_a_bad_row_is_named_and_never_skipped(tmp_path, name, rows, message):
    with pytest.raises(DataError, match=message):
        load_benchmark(name, parquet(tmp_path / "rows.parquet", rows))


def test_half_of_mmmu_pro_is_not_taken_for_the_whole(tmp_path):
    parquet(tmp_path / "standard (10 options)/test-00000-of-00001.parquet", [mmmu_row()])
    assert len(load_benchmark("mmmu_pro_standard", tmp_path)) == 1
    with pytest.raises(DataError, match="no config 'vision'"):
        load_benchmark("mmmu_pro", tmp_path)


@pytest.mark.parametrize("name", COUNTS)
def test_real_rows_load_and_show_every_picture_and_option_once(real_data, name):
    entries = load_entries(name, str(real_data / "samples" / BENCHMARKS[name].scorer))
    assert len(entries) == COUNTS[name]
    for problem in (entry.asked(own) for entry in entries for own in (False, True)):
        text = "".join(PromptConfig().user_turn(problem))
        assert problem.images and "<image" not in text and text.count("\nA. ") + text.count("\n(A) ") <= 1


def test_mathvista_queries_are_the_published_ones(real_data):
    folder = real_data / "samples/mathvista"
    ours = {entry.problem.id: entry.own_prompt for entry in load_entries("mathvista", str(folder))}
    assert ours == json.loads((folder / "query.json").read_bytes())


def test_the_text_only_split_of_mathverse(real_data):
    problems = load_benchmark("mathverse", f"{real_data}/samples/mathverse@testmini_text_only")
    assert len(problems) == 16 and not any(problem.images for problem in problems)


def hub_rows(name, folder):
    """The native rows in the hub's schema."""

    def read(file):
        return json.loads((folder / file).read_bytes())

    def picture(path):
        return {"bytes": (folder / path).read_bytes(), "path": path}

    if name == "mathvista":
        queries = read("query.json")
        return [
            row
            | {"decoded_image": picture(row["image"]), "query": queries[pid]}
            | {"precision": row["precision"] and float(row["precision"])}
            for pid, row in read("testmini.json").items()
        ]
    if name == "mathverse":
        return [row | {"image": picture(f"images/{row['image']}")} for row in read("testmini.json")]
    if name == "mathvision":
        rows = map(json.loads, (folder / "data/test.jsonl").read_bytes().splitlines())
        return [row | {"decoded_image": picture(row["image"])} for row in rows]
    if name == "wemath":
        return [row | {"image_path": picture(row["image_path"])} for row in read("testmini.json")]
    if name == "logicvista":
        rows = read("dataset.json").items()
        return [{"id": id, "image": picture(f"images/{row.pop('imagename')}")} | row for id, row in rows]
    if name == "chartqa":
        return [
            {"image": picture(f"test/png/{row['imgname']}"), "query": row["query"], "label": [row["label"]]}
            | {"human_or_machine": author}
            for author, file in enumerate(["test/test_human.json", "test/test_augmented.json"])
            for row in read(file)
        ]
    return [
        {"images": [picture(f"test/{row['id']}/img_diagram.png")], "problem": "<image>" + row["annotat_text"]}
        | {"answer": row["choices"]["ABCD".index(row["answer"])]}
        for row in map(read, sorted(folder.glob("test/*/data.json")))
    ]


@pytest.mark.parametrize("name", sorted(SCORERS))
def test_the_hub_gives_the_same_problems_as_the_native_files(real_data, tmp_path, monkeypatch, name):
    benchmark, folder = BENCHMARKS[name], real_data / "samples" / name
    shard = f"{benchmark.split}-00000-of-00001.parquet"
    if name.startswith("mmmu"):  # these samples are in the hub's schema already
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
        tmp_path.chmod(0o700)
        configs = {config.name: config.name for config in sorted(folder.iterdir())}
    else:
        parquet(tmp_path / "data" / shard, hub_rows(name, folder))
        configs = {benchmark.configs[0] if benchmark.configs else "default": "data"}
    assert len(load_benchmark(name, tmp_path)) == COUNTS[name]  # as --data, with no card

    def download(repo, **_):
        assert repo == benchmark.hub
        return tmp_path

    card = [
        {"config_name": config, "data_files": [{"split": benchmark.split, "path": f"{at}/{benchmark.split}-*"}]}
        for config, at in configs.items()
    ]
    (tmp_path / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': card})}---\n")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    for hub, native in zip(load_entries(name), load_entries(name, str(folder)), strict=True):
        a, b = hub.problem, native.problem
        assert [image_bytes(image) for image in a.images] == [image_bytes(image) for image in b.images]
        if name == "geometry3k":  # the hub's copy has no options
            assert (a.question, a.answer) == (f"<image>{b.question}", b.choices["ABCD".index(b.answer)].strip())
        else:
            assert (a.id, a.question, a.golds, a.choices, a.extra) == (b.id, b.question, b.golds, b.choices, b.extra)
            assert (hub.own_prompt, hub.question) == (native.own_prompt, native.question)
