"""Reads the manual's pages."""

import re
from typing import NamedTuple

from native_build import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "benches/*.md", "docs/*.md", "examples/*.md")
    for path in ROOT.glob(pattern)
)
FENCED = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str


def blocks(page):
    return [
        Block(language, re.sub(f"(?m)^{indent}", "", code))
        for indent, language, code in FENCED.findall((ROOT / page).read_text())
    ]


def prose(page):
    return FENCED.sub("", (ROOT / page).read_text())
