"""Generated inputs. Each function writes into a new folder. torch is imported only where it is needed."""

import csv
import io
import json
import random
import zipfile
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.verifier import generated_cases
from care.files import json_lines

type Row = dict[str, Any]
_PEOPLE = 10_000


def text_rows(folder: Path, count: int, suffix: str = "jsonl", seed: int = 0) -> Path:
    return _write(folder / f"rows.{suffix}", _questions(count, seed))


def chat_rows(folder: Path, count: int) -> Path:
    turns = [[("user", row["question"]), ("assistant", f"\\boxed{{{row['answer']}}}")] for row in _questions(count)]
    rows = [{"messages": [{"role": role, "content": text} for role, text in own]} for own in turns]
    return _write(folder / "rows.jsonl", rows)


def picture_rows(folder: Path, count: int, store: str = "files", seed: int = 0) -> Path:
    """A picture to a row, in `files`, a `zip` or `parquet`."""
    rows, pictures = _questions(count, seed), {f"{n}.png": _png(f"{seed}-{n}") for n in range(count)}
    for row, (name, content) in zip(rows, pictures.items(), strict=True):
        row["image"] = {"bytes": content, "path": name} if store == "parquet" else name
        if store == "files":
            (folder / name).write_bytes(content)
    if store == "zip":
        with zipfile.ZipFile(folder / "images.zip", "w") as archive:
            for name, content in pictures.items():
                archive.writestr(name, content)
    return _write(folder / ("rows.parquet" if store == "parquet" else "rows.jsonl"), rows)


def benchmark_rows(folder: Path, count: int) -> Path:
    """With the columns of every benchmark at once."""
    rows, options = _questions(count), ["12", "15", "18", "21"]
    (folder / "0.png").write_bytes(_png("0"))
    for number, row in enumerate(rows):
        row |= dict.fromkeys(["id", "pid", "sample_index"], str(number)) | _wemath_part(number)
        row |= {"options": options, "option": "; ".join(map("{}. {}".format, "ABCD", options))}
        row |= {"answer": "A", "image": "0.png"}
    return _write(folder / "rows.jsonl", rows)


def passages(folder: Path) -> Path:
    """Each says who taught one person."""
    rows = [{"title": _person(n), "text": f"{_person(n)} was taught by {_person(n + 1)}."} for n in range(_PEOPLE + 1)]
    return _write(folder / "corpus.jsonl", rows)


def hop_rows(folder: Path, count: int) -> Path:
    """Questions of two hops, which `passages` answers."""
    rows = []
    for number in range(count):
        first, second, third = (_person(number % _PEOPLE + hop) for hop in range(3))
        hops = [{"question": f"{first} >> pupil of", "answer": second}, {"question": "#1 >> pupil of", "answer": third}]
        question = f"Who taught the teacher of {first}?"
        rows.append({"question": question, "answer": third, "question_decomposition": hops})
    return _write(folder / "rows.jsonl", rows)


def responses(folder: Path, count: int, repeats: int = 1) -> Path:
    """`repeats` lengthens the working before the answer."""
    rows = []
    for number, case in enumerate(generated_cases(count, random.Random(0))):
        working, _, answer = case.response.rpartition("\n")
        row = {"response": f"{working}\n" * repeats + answer, "answer": case.golds[0], "choices": case.choices}
        rows.append(row | _wemath_part(number))
    return _write(folder / "responses.jsonl", rows)


def random_model(folder: Path, layers: int) -> Path:
    """Three million weights a layer."""
    import torch

    from benchmarks.gpu_check.random_model import Sizes, describe, write_weights

    describe(Sizes(2000, 512, 1536, layers, 8, 2, True, 2, 32, 44, 2), folder / "model")
    write_weights(folder / "model", torch.device("cpu"))
    return folder / "model"


def labs(folder: Path, names: tuple[str, ...], overrides: tuple[str, ...]) -> dict[str, Row]:
    """For each lab config: its keys, and the calls of `train.py` for its cold start and after it, as in a sweep."""
    from care.ablation.sweep import Sweep, Variant, jobs
    from care.config_file import load_config

    sweep = Sweep(seeds=[0], variants={name: Variant(config=f"lab/{name}") for name in names})
    runs = [job for job in jobs(sweep, folder, overrides) if not job.is_cold_start]
    return {
        name: {
            "keys": load_config(job.config).model_dump(serialize_as_any=True),
            "cold_start": job.after and (job.after.config, *job.after.overrides, f"run.dir={job.after.folder}"),
            "run": (job.config, *job.overrides),
        }
        for name, job in zip(names, runs, strict=True)
    }


def _questions(count: int, seed: int = 0) -> list[Row]:
    """No two are alike, though they share most of their words, as a real set's do."""
    rng = random.Random(seed)
    things = ["apples", "bolts", "coins", "drums", "eggs", "forks", "gates", "hats"]
    rows = []
    for _ in range(count):
        first, second, thing = rng.randrange(10**4), rng.randrange(10**4), rng.choice(things)
        question = f"A shop has {first} {thing} and buys {second} more. How many {thing} does it have then?"
        rows.append({"question": question, "answer": str(first + second)})
    return rows


def _person(number: int) -> str:
    return f"Ada Quill{number}"


def _wemath_part(number: int) -> Row:
    return {"ID": str(number // 3), "key": f"2steps_{['1', '2', 'multi'][number % 3]}"}


def _png(seed: str) -> bytes:
    picture = Image.frombytes("RGB", (12, 12), random.Random(seed).randbytes(12 * 12 * 3))
    picture.resize((384, 288), Image.Resampling.NEAREST).save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()


def _write(file: Path, rows: list[Row]) -> Path:
    if file.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    elif file.suffix in (".csv", ".tsv"):
        with file.open("w", newline="") as stream:
            writer = csv.DictWriter(stream, list(rows[0]), delimiter="," if file.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)
    else:
        file.write_text(json.dumps(rows) if file.suffix == ".json" else json_lines(rows))
    return file
