"""Small data files in each format."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def png(shade=0, size=(8, 8)):
    Image.new("L", size, shade).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def embedded(shade=0):
    """A picture as the hub's parquet files hold it."""
    return {"bytes": png(shade), "path": None}


def write(path, content, **parquet):
    """Bytes and text as they are; rows in the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes | str):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    elif path.suffix == ".parquet":
        pq.write_table(content if isinstance(content, pa.Table) else pa.Table.from_pylist(content), path, **parquet)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in content))
    else:
        path.write_text(json.dumps(content, indent=1))
    return path
