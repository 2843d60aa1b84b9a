"""Make the README's picture of the failure explorer from a run's folder. It needs chromium on PATH."""

import argparse
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, sync_playwright

from care.command import one_message
from care.errors import InputError, writing
from care.report.page import Page, write_page
from care.report.runs import Run
from care.report.sections import explorer

_OFFLINE = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        raise InputError("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


def take_picture(browser: Browser, run: Path, out: Path, group: int | None = None) -> None:
    if not (section := explorer(Run(run))):
        raise InputError(f"{run} has no groups in explorer/")
    if group is not None and not 1 <= group <= len(section.groups):
        raise InputError(f"--group: there are {len(section.groups)} groups")
    with tempfile.TemporaryDirectory() as folder:
        write_page(Page("", "", [section]), file := Path(folder, "explorer.html"))
        page = browser.new_page(viewport={"width": 1216, "height": 1400}, device_scale_factor=1.5)
        page.goto(file.as_uri())
        if group is not None:
            page.locator("[type=range]").fill(str(group - 1))
            page.locator("[type=range]").blur()
        picture = Image.open(io.BytesIO(page.locator("#explorer").screenshot())).convert("RGB")
    with writing(out):
        picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(out, "PNG", optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--group", type=int, help="its number in the explorer; by default the last that was repaired")
    parser.add_argument("--out", type=Path, default=Path("docs/explorer.png"))
    args = parser.parse_args()
    with one_message(), chromium() as browser:
        take_picture(browser, args.run, args.out, args.group)


if __name__ == "__main__":
    main()
