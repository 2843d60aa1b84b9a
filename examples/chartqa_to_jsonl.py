"""Write ChartQA's native folder (github.com/vis-nlp/ChartQA) as JSONL.

python examples/chartqa_to_jsonl.py CHARTQA_FOLDER OUT_FOLDER
"""

import json
import os
import sys
from pathlib import Path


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
            (out / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            print(f"{out / split}.jsonl: {len(rows)} rows")


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
