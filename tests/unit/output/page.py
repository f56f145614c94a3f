"""A report, read as a test needs it."""

import re
from html.parser import HTMLParser

from fabroll.output.report import render_report


class Page(HTMLParser):
    """A report's elements, and the words of each section."""

    def __init__(self, run, **options):
        super().__init__()
        self.html = render_report(run, **options)
        self.elements, self._words, self._section = [], {}, "head"
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag in ("header", "section"):
            self._section = dict(attrs).get("id", tag)

    def handle_data(self, data):
        self._words.setdefault(self._section, []).extend(data.split())

    def __getitem__(self, section):
        return " ".join(self._words.get(section, ()))

    def bars(self, kind):
        """The left edge and the width of each, in percent."""
        found = [attrs.get("style") for _, attrs in self.elements if attrs.get("class") == kind]
        return [tuple(round(float(n), 1) for n in re.findall(r"[\d.]+", style)) for style in found if style]
