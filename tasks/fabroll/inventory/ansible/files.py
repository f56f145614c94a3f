"""Bounded reading of files and directories."""

from collections.abc import Callable, Iterator
from pathlib import Path

from fabroll.inventory.ansible import limits
from fabroll.model.errors import UsageError


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        return decode(file.read(limits.FILE_BYTES + 1), str(path))


def decode(content: bytes, source: str) -> str:
    if len(content) > limits.FILE_BYTES:
        raise UsageError(f"{source}: it is larger than {limits.FILE_BYTES // 2**20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{source}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def is_encrypted(text: str) -> bool:
    return text.startswith("$ANSIBLE_VAULT;")


def files_under(path: Path, wanted: Callable[[Path], bool], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The file itself, or a directory's files in order of name, without hidden ones and editors' backups."""
    if not path.is_dir():
        yield path
        return
    if path.resolve() in above:
        raise UsageError(f"{path}: this link leads back to a directory that contains it")
    if len(above) >= limits.DEPTH:
        raise UsageError(f"{path}: directories are nested more than {limits.DEPTH} deep")
    for child in sorted(path.iterdir()):
        if child.name.startswith(".") or child.name.endswith("~") or not wanted(child):
            continue
        if not (child.is_file() or child.is_dir()):
            raise UsageError(f"{child}: this is a broken link, or not an ordinary file")
        yield from files_under(child, wanted, (*above, path.resolve()))
