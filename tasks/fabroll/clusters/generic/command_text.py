"""Which machines a command line names, as far as its text tells."""

import re
import shlex
from collections.abc import Iterator
from itertools import groupby, pairwise

_OPERATORS = "();<>|&\n"
_CLIENTS = frozenset({"curl", "wget", "nc", "ncat", "netcat"})
_PLACE = r"(?:[^/@\s]*@)?(\[[\da-fA-F:.]+\]|[\w.-]+)(?![\w.@-]*[$`])"
_URL = re.compile(rf"(?<!unix:)(?<!file:)//{_PLACE}")
_BARE_URL = re.compile(rf"{_PLACE}(?::\d+)?(?:[/?].*)?")
_PATH = re.compile(r"(?<=[\w\]])[/?][^\s,]*")
_HOST_OPTION = re.compile(r"\s(?:-h|--host)[ =]?([\w.-]+)")
_DOTTED = re.compile(r"[\w-]+(?:\.[\w-]+)+")
_TAKES_NO_VALUE = re.compile(r"[^-].*|-[fsSLkIiqvz46]+|--(fail|silent|insecure|quiet|spider|.*=.*)")
_LOOPBACK = re.compile(r"(?<![\w-])(?:(?:ip6-)?localhost[46]?\b(?!-)|(?<!\.)(?:127\.\d|0\.0\.0\.0)|::1\b)")
_ASKS_WHERE_IT_RUNS = re.compile(
    r"FABROLL_HOST|\$\{?HOSTNAME|(?:^|[`(;|\n]|&&)\s*(?:/[\w/]+/)?(?:hostname|uname)\b(?!=)"
    r"|[\s<@]/etc/hostname|unix-socket"
)
_ONLY_FAILS = re.compile(r"exit( \d+)?|false")


class CommandText:
    def __init__(self, command: str) -> None:
        self._command = command
        self._parts = list(_simple_commands(command))
        self._text = " ".join(word for part in self._parts for word in part)

    @property
    def is_about_its_host(self) -> bool:
        """Whichever host it runs on."""
        return bool(_ASKS_WHERE_IT_RUNS.search(self._command) or _LOOPBACK.search(_PATH.sub("", self._text)))

    @property
    def is_one_request(self) -> bool:
        if not self._parts or re.search(r"[$`]", self._command):
            return False
        first, *rest = self._parts
        return _is_client(first[0]) and all(_ONLY_FAILS.fullmatch(" ".join(part)) for part in rest)

    def words(self, *, with_paths: bool) -> set[str]:
        text = self._text if with_paths else _PATH.sub("", self._text)
        return set(re.findall(r"[\w.-]+", text.lower())) | self.url_hosts()

    def url_hosts(self) -> set[str]:
        """What is surely a machine."""
        bare = (it for before, it in self._operands() if _TAKES_NO_VALUE.fullmatch(before))
        return _plain([*_URL.findall(self._text), *filter(_DOTTED.fullmatch, bare)])

    def possible_hosts(self) -> set[str]:
        """What is a machine if one has that name."""
        operands = (it for _, it in self._operands())
        dotted = _DOTTED.findall(_PATH.sub("", self._text))
        return self.url_hosts() | _plain([*operands, *_HOST_OPTION.findall(self._text), *dotted])

    def _operands(self) -> Iterator[tuple[str, str]]:
        """A client's words that could be a URL without a scheme: the word before each, and its host."""
        for part in self._parts:
            start = next((index for index, word in enumerate(part) if _is_client(word)), len(part))
            for before, word in pairwise(part[start:]):
                if not word.startswith("-") and (bare := _BARE_URL.fullmatch(word)):
                    yield before, bare[1]


def _simple_commands(command: str) -> Iterator[list[str]]:
    """Their words, unquoted and without redirections. Those of a `sh -c` are among them."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # The shell knows more ways to quote than shlex does.
        tokens = command.split()
    kept = [it for before, it in pairwise(["", *tokens]) if not {before, it} & {">", ">>", ">&", "&>", "<"}]
    for is_operator, group in groupby(kept, lambda it: bool(it) and not it.strip(_OPERATORS)):
        if is_operator:
            continue
        words = list(group)
        if len(words) > 2 and words[-2] == "-c" and words[-3].endswith("sh"):
            yield from _simple_commands(words[-1])
        else:
            yield words


def _is_client(word: str) -> bool:
    return word.rpartition("/")[2] in _CLIENTS


def _plain(places: list[str]) -> set[str]:
    return {place.strip("[]").lower() for place in places}
