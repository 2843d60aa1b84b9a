"""A program: a page's bytes in, and its title and text out, as JSON.

It is a process of its own since only that can be stopped at a deadline. A parser takes minutes over some pages, such
as one whose tag has a million attributes. It also leaves the interpreter's lock to the threads that decode.
"""

import json
import sys

import html_text
import lxml.html
from w3lib.encoding import html_to_unicode

_UNSEEN = ("title", "script", "style", "template", "svg", "iframe")


def title_and_text(html: str) -> tuple[str, str]:
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    if (root := lxml.etree.fromstring(html.replace("\0", "").encode() or b" ", parser)) is None:
        return "", ""
    title = root.findtext(".//title") or ""
    for element in list(root.iter(*_UNSEEN)):
        element.clear(keep_tail=True)
    return title[:300], html_text.etree_to_text(root)


if __name__ == "__main__":
    form, content_type = sys.argv[1:]
    text = html_to_unicode(content_type, sys.stdin.buffer.read())[1]
    json.dump(title_and_text(text) if form == "html" else ("", text), sys.stdout)
