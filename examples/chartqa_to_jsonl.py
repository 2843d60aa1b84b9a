"""Write ChartQA's native folder (github.com/vis-nlp/ChartQA) as JSONL, with traces for a cold start.

python examples/chartqa_to_jsonl.py CHARTQA_FOLDER OUT_FOLDER
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from care.files import json_lines


def convert(chartqa: Path, out: Path) -> None:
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
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
