"""Hides what looks like a credential in a shell command, and leaves its code to be read.

Each pattern takes linear time: none can start again within a stretch that it has read and rejected.
"""

import re
from collections.abc import Iterator

from fabroll.inventory.values import HIDDEN

# The short option that takes a password, by the word that comes earlier in the same command.
_PASSWORD_OPTIONS = {
    "-p": r"mongo\w*|sshpass|rabbitmqadmin|cqlsh|cypher-shell|couchbase-cli|pcs|login",
    "-a": r"(?:redis|valkey|keydb)-(?:cli|benchmark)",
    "-P": r"ipmitool|sqlcmd|mosquitto_[ps]ub",
    "-w": r"ldap[a-z]+",
    "-pw": r"nodetool",
}
_CLIENT = re.compile("|".join(f"(?P<{option[1:]}>{names})" for option, names in _PASSWORD_OPTIONS.items()))
_MYSQL = ("mysql", "mariadb")  # Their -p takes a password only in the same word.

_PIECE = re.compile(
    r"""'[^']*' | "(?:\\.|[^"\\])*" | \\"[^"]*\\" | (?:\\[^\n"]|\$(?!\()|[^\s'"\\$`;&|<>()])+ | \\" """,
    re.VERBOSE | re.DOTALL,
)
_TOKEN = re.compile(
    rf"(?P<mark>\#[\# ]*)(?P<comment>[^\n]*) | (?P<word>(?:{_PIECE.pattern})+) | \\\n | (?P<end>[\n;&|()`])",
    _PIECE.flags,
)
_KEYWORD = r"(?:token|secret|pass|passwd|password|pwd|key|auth|authorization|cookie)"
_NAME = re.compile(rf"""{_KEYWORD}(?:\\?["'])?[=:]""", re.IGNORECASE)
_BEFORE_VALUE = re.compile(rf"""--?[\w-]*{_KEYWORD}|.*{_KEYWORD}(?:\\?["'])?:""", re.IGNORECASE)
_SCHEMES = ("bearer", "basic", "token")
_USER = re.compile(r"""(?:-u|--user)[ =]?(["']?)[\w.@${}-]+:""")
_VARIABLE = re.compile(r'"?\$(?:\w+|\{\w+\})"?')
_CODE = re.compile(r"\$\(|`")
_ANYWHERE = re.compile(
    r"""(?P<lead>://[\w.@%${}-]*:)(?!\d+[/;&|])(?:(?!://|\$\()[^\s'"`])+(?=@)
    | \b(?=[a-z]*[0-9])[0-9a-z]{20,}""",
    re.IGNORECASE | re.VERBOSE,
)
_DEEPEST = 5  # Of commands within quotes.


def masked(command: str) -> str:
    """Without what looks like a credential. That is a guess, so the result is still for its owner alone."""
    return _masked(_ANYWHERE.sub(lambda found: (found["lead"] or "") + HIDDEN, command), 0)


def _masked(text: str, depth: int) -> str:
    command = _Command(depth + 1)

    def shown(token: re.Match[str]) -> str:
        nonlocal command
        if token["end"]:
            command = _Command(depth + 1)
        if token["comment"]:  # Apart, since an apostrophe in it opens no quotation.
            return token["mark"] + _masked(token["comment"], depth + 1)
        return command.shown(token["word"]) if token["word"] else token[0]

    return _TOKEN.sub(shown, text) if depth < _DEEPEST else text


class _Command:
    """Is given the words of one simple command in order."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._previous = ""
        self._options: set[str] = set()
        self._is_mysql = False
        self._awaits_value = False

    def shown(self, word: str) -> str:
        previous, self._previous = self._previous, word
        if self._awaits_value:
            return self._value(word)
        if word in self._options or _BEFORE_VALUE.fullmatch(word):
            self._options.discard(word)  # In `sshpass -p x ssh -p 22`, the second is a port.
            self._awaits_value = True
            return word
        for option in (*self._options, *(("-p",) if self._is_mysql else ())):
            if word.startswith(option):
                self._options.discard(option)
                return option + self._value(word.removeprefix(option))
        before = f"{previous} " if previous in ("-u", "--user") else ""
        if user := _USER.match(before + word):
            start, quote = user.end() - len(before), user[1]
            return word[:start] + self._value(quote + word[start:]).removeprefix(quote)
        program = word.rpartition("/")[2]
        self._is_mysql |= program.startswith(_MYSQL)
        if client := _CLIENT.fullmatch(program):
            self._options.add(f"-{client.lastgroup}")
        return "".join(self._pieces(word))

    def _pieces(self, word: str) -> Iterator[str]:
        """What follows a name such as `token=` is its value. Any other quotation may be a command."""
        for piece in _PIECE.finditer(word):
            text, start = piece[0], piece.start()
            is_quoted = text[0] in "'\""
            # The closing quotation mark may be part of a name, as in {"token":1}.
            tail = max(start, piece.end() - len('authorization\\"')) if is_quoted else start
            name = _NAME.search(word, tail, piece.end() + 1)
            if name and (name.end() > piece.end() or not is_quoted):
                yield word[start : name.end()] + self._value(word[name.end() :])
                return
            yield text[0] + _masked(text[1:-1], self._depth) + text[-1] if is_quoted else text

    def _value(self, value: str) -> str:
        self._awaits_value = value.lower() in _SCHEMES
        if not value or self._awaits_value or _VARIABLE.fullmatch(value):
            return value
        quote = value[0] if value[0] in "'\"" else ""
        for piece in _PIECE.finditer(value):
            if piece[0][0] != "'" and (code := _CODE.search(value, *piece.span())):
                literal = HIDDEN if code.start() > len(quote) else ""
                return quote + literal + _masked(value[code.start() :], self._depth)
        return quote + HIDDEN + quote
