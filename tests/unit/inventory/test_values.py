from datetime import datetime, timedelta
from pathlib import Path

import pytest

from fabroll.inventory import values


@pytest.mark.parametrize(
    ("parse", "written", "value"),
    [
        (values.text, Path("/a"), "/a"),
        (values.boolean, " Yes", True),
        (values.boolean, 0, False),
        (values.count, "3", 3),
        (values.duration, "1h 30m", 5400),
        (values.duration, timedelta(minutes=2), 120),
        (values.time_limit, 1.5, 1.5),
        (values.names, ["a, b", "", "a"], ("a", "b")),
        (values.units, "getty@tty1.service,app", ("getty@tty1.service", "app")),
        (values.share, "25%", "25%"),
        (values.url, "https://{host}:8443/healthz", "https://{host}:8443/healthz"),
        (values.hook, print, print),
        (values.moment, datetime(2030, 1, 1), datetime(2030, 1, 1)),
    ],
)
def test_good_values(parse, written, value):
    assert parse(written) == value


@pytest.mark.parametrize(
    ("parse", "written"),
    [
        (values.text, True),
        (values.text, " "),
        (values.boolean, "maybe"),
        (values.count, 0),
        (values.port, 65536),
        (values.duration, "soon"),
        (values.duration, "200h"),
        (values.time_limit, 0),
        (values.moment, "25:00"),
        (values.some_names, ","),
        (values.units, "--now"),
        (values.share, "101%"),
        (values.url, "ftp://a"),
        (values.url, "http://a:b"),
        (values.url, "http://user:secret@a"),
    ],
)
def test_bad_values(parse, written):
    with pytest.raises(ValueError, match=r"must|not|password"):
        parse(written)


@pytest.mark.parametrize(
    ("written", "moment"),
    [
        ("45m", datetime(2030, 1, 1, 12, 45, 30)),
        ("13:00", datetime(2030, 1, 1, 13)),
        ("12:00", datetime(2030, 1, 1, 12)),
        ("04:00", datetime(2030, 1, 2, 4)),
    ],
)
def test_a_moment_is_the_next_such_time(written, moment, monkeypatch):
    class JustAfterNoon(datetime):
        @classmethod
        def now(cls):
            return datetime(2030, 1, 1, 12, 0, 30)

    monkeypatch.setattr(values, "datetime", JustAfterNoon)
    assert values.moment(written) == moment
