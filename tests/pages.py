"""A page of HTML as its reader meets it."""

import base64
import re
import shutil
from dataclasses import dataclass
from html import unescape

import pytest

from tests.conftest import unavailable

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-gpu", "--disable-quic", "--no-first-run"]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        unavailable("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield started
        started.close()


@dataclass(frozen=True)
class Page:
    html: str

    @classmethod
    def at(cls, path):
        return cls(path.read_text(encoding="utf-8"))

    def text(self):
        words = re.sub(r"<head>.*</head>|<[^>]*>", " ", self.html, flags=re.DOTALL)
        return " ".join(unescape(words).split())

    def section(self, title):
        """From the first heading that holds `title` to the next of its level."""
        pattern = rf"<h(\d)[^>]*>[^<]*{re.escape(title)}.*?(?=<h\1|\Z)"
        return Page(re.search(pattern, self.html, re.DOTALL)[0])

    def rows(self):
        """The cells of its tables, without their headings."""
        rows = re.findall(r"<tr>(<td.*?)</tr>", self.html, re.DOTALL)
        return [[Page(cell).text() for cell in row.split("</td>")[:-1]] for row in rows]

    def links(self):
        return [unescape(link) for link in re.findall(r'<a href="([^"]*)"', self.html)]

    def plots(self):
        found = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', self.html)
        return [base64.b64decode(svg).decode() for svg in found]
