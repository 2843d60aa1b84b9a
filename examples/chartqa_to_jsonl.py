"""Write ChartQA's native folder (github.com/vis-nlp/ChartQA) as JSONL, with traces for a cold start."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from care.files import json_lines


def convert(chartqa: Path, out: Path) -> None:
    if not any(chartqa.glob("train/train_*.json")):
        sys.exit(f"error: {chartqa}: it has no train/train_*.json; name the folder that holds train/ and test/")
    out.mkdir(parents=True, exist_ok=True)
    for split in ("train", "val", "test"):
        rows = [
            {
                "id": f"{file.stem}-{index}",
                "question": row["query"],
                "answer": row["label"],
                "images": [os.path.relpath((file.parent / "png" / row["imgname"]).resolve(), out.resolve())],
            }
            for file in sorted(chartqa.glob(f"{split}/{split}_*.json"))
            for index, row in enumerate(json.loads(file.read_bytes()))
        ]
        if rows:
            (out / f"{split}.jsonl").write_text(json_lines(rows))
            print(f"{out / split}.jsonl: {len(rows)} rows")
        if split == "train":
            (out / "traces.jsonl").write_text(json_lines(traces(rows[:48])))


def traces(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """For the cold start. ChartQA has no reasoning, so these only teach the format; every fifth also shows a repair."""
    for index, row in enumerate(rows):
        mistake = {} if index % 5 else {"mistake": f"The chart shows {rows[index - 1]['answer']}."}
        yield row | {"reasoning": f"The chart shows {row['answer']}."} | mistake


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chartqa", type=Path, help="the folder that holds train/ and test/")
    parser.add_argument("out", type=Path, help="a folder for a file of each split, and traces.jsonl")
    convert(**vars(parser.parse_args()))
