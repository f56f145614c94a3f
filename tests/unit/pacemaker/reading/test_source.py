import io

import pytest

from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.reading.normalise import read_file
from fabroll.clusters.pacemaker.reading.simulation import read_actions, read_simulation
from fabroll.model.errors import UsageError

MAX_SIZE = 64 * 1024 * 1024


def test_a_byte_order_mark_is_dropped(tmp_path):
    path = tmp_path / "status.txt"
    path.write_text("Online: [ é ]", encoding="utf-8-sig")
    assert read_file(str(path)) == "Online: [ é ]"


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Online: [ a ]")))
    assert read_file("-") == "Online: [ a ]"


def test_an_oversized_input_is_refused_without_being_read_to_its_end(monkeypatch):
    stream = io.BytesIO(bytes(MAX_SIZE + 1000))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(stream))
    with pytest.raises(UsageError, match="standard input is larger than 64 MiB"):
        read_file("-")
    assert stream.tell() == MAX_SIZE + 1


@pytest.mark.parametrize("read", [read_status, read_simulation, read_actions])
def test_oversized_text_is_refused(read):
    with pytest.raises(UsageError, match="larger than 64 MiB"):
        read(" " * (MAX_SIZE + 1))


def test_another_encoding_is_refused_with_the_line(tmp_path):
    path = tmp_path / "status.txt"
    path.write_text("Node List:\nOnline: [ é ]", encoding="latin-1")
    with pytest.raises(UsageError, match=r"status.txt is not UTF-8 text \(line 2\)"):
        read_file(str(path))


@pytest.mark.parametrize(("name", "cause"), [("absent.txt", "No such file"), (".", "Is a directory")])
def test_a_path_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name, cause):
    with pytest.raises(UsageError, match=f"cannot read .*: {cause}"):
        read_file(str(tmp_path / name))
