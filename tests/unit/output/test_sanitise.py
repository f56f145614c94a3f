import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabroll.output.layout import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("café 東京 [bold]", "café 東京 [bold]"),
        ("\x1b[1;32mOK\x1b[0m", "OK"),
        ("\x1b]0;title\x07", r"\x1b]0;title\x07"),
        ("\x1b\x1b[0m[2J", r"\x1b[2J"),
        ("\x9b2J\x7f", r"\x9b2J\x7f"),
        ("a\u202eb\u2066c\u2028", r"a\u202eb\u2066c\u2028"),
        ("bad \udcff byte", r"bad \udcff byte"),
        ("10%\r20%\r\ndone", "10%\n20%\ndone"),
        ("a\tb", "a       b"),
    ],
)
def test_what_is_shown(text, shown):
    assert printable(text) == shown


@settings(deadline=None, derandomize=True)
@given(st.text(st.characters(exclude_categories=())))
def test_no_control_but_newline_survives_and_a_second_pass_changes_nothing(text):
    shown = printable(text)
    assert not [char for char in shown if unicodedata.category(char)[0] == "C" and char != "\n"]
    assert printable(shown) == shown
