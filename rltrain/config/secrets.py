"""Keeps the secrets that are written into a config out of all that is shared or logged."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import Any

from rltrain.config.nesting import mapped
from rltrain.system.failures import remember

HIDDEN = "<hidden>"

# Only the keys below these are the user's own. An encoder's place may have any name.
_USERS_OWN = re.compile(
    r"(^algo|(^|\.)(kwargs|wrappers|log\.to|encoders\.[^.]+|actor_body|critic_body))\.(.+)"
)
# A name that says so. `max_tokens` and `password_length` only speak of one.
_SECRET_NAME = re.compile(
    r"""
    ((?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!mask_)(?<!start_)(?<!end_)(?<!stop_)token|secrets?
     |(^|_)(pwd|auth|bearer|cookies?|credentials?|authori[sz]ation)
     |(^|db|sql|smtp|imap|mail|ftp|ssh|mqtt|redis|proxy|user|admin|login)_?pass
    )(_(value|str|string|prod|dev|test|staging))?$
    |(pass(words?|wd|phrase|code)|(api|auth|access|refresh)_?tokens?
     |(api|access|secret|private|licen[cs]e|auth|account|subscription|client|app|signing)_?keys?
    )($|_(?!(\w+_)?(file|path|dir|env|var|name|header|len|length|size|count|type|mode)$))
    """,
    re.VERBOSE,
)
# Under a name that only hints at it, the value decides: `sim_key: 3f9a-c27e`, `level_key: easy-1`.
_HINT = re.compile(r"key|token|secret|pass|pw|auth|cred|session|(^|_)sig")
_LIKE_A_KEY = re.compile(
    r"""
    \b(sk|pk|hf|gh[pous]|glpat|xox[abp])[-_]\S{8}|[\da-f]{8}(-[\da-f]{4}){3}  # a prefix, a UUID
    |\d(?!x\d)[a-zA-Z]+\d+[a-zA-Z]  # digits and letters by turns, but no 84x84x3
    |(?=[^\W_]{10})[^\W_]*[A-Z]{2}\d+[a-z]  # or cases, and not as in CamelCase
    |(?=[^\W_]{16})[^\W_]*(\d[a-zA-Z]|\d{6})|[^\W_]{28}  # too long for a word
    """,
    re.VERBOSE,
)
_SHORTEST, _SHORTEST_KEY = 4, 8  # characters. `token: X` and `secret: 7` are settings of a game.
_SCHEME = r"(?i:bearer|basic|token)\s+"
# Secrets that their place in a text gives away: in a URL, or in a header.
_PLACED = re.compile(
    r"://[^/\s:@]*:([^/\s]+)@|https?://([^/\s:@]{8,})@|[?&]key=([^&\s]+)|\bBearer\s+(\S{8,})"
)
# `name=value`, `name: value` or `--name value` in a text, but no `pkg.auth:Client`.
_NAMED = re.compile(
    rf"""(?<![\w-])(?=(?:([\w-]+)\s*=|(?<![./])([\w-]+)["']?:|--([\w-]+)[\s,"'])
    [\s,"']*(?:{_SCHEME})?((?:\$\{{.*?\}}|[^\s;&,"'])+))""",
    re.VERBOSE,
)
_REFERENCE = re.compile(r"\$\{oc\.\w+:[^$}]*")
_DEFAULT = re.compile(r"(?<=\$\{oc\.env:)(\w+),(?!null\})([^${}]*)(?=\})")
# `name: value` in a word. A reference or a quoted text is whole, and a bracket takes all the rest.
_PAIR = re.compile(
    r"""(?s)([\w-]+)\s*:(?=\s*('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\[{].*|(?:\$\{.*?\}|\\.|[^,}\]])*))"""
)


def is_secret(key: str) -> bool:
    """Whether the dotted `key` is an argument that is named as a secret, or lies in such a one."""
    return any(map(_SECRET_NAME.search, _names_in(key)))


def secrets_of(values: Any, key: str = "") -> set[str]:
    """All that are written out in a config, or in the value of its `key`."""
    found: set[str] = set()
    flag = ""

    def note(key: str, value: Any) -> None:
        nonlocal flag  # in `[--token, X]`, the item before names it
        found.update(_secrets_in(key, value), _secrets_in(key, f"{flag} {value}") if flag else ())
        flag = value if isinstance(value, str) and value.startswith("--") else ""

    mapped(values, note, key)
    return found


def remember_secrets(values: Any, key: str = "") -> None:
    """Keep those of a config out of this process's errors, and the policy files that it saves."""
    for secret in secrets_of(values, key):
        remember(secret, HIDDEN)


def hidden(
    values: Any, key: str = "", *, told_apart: bool = False, known: Collection[str] = ()
) -> Any:
    """A config, or the value of its `key`, without its secrets and the `known`. References stay.

    An argument that repeats a secret is hidden too. With `told_apart`, each stand-in has the
    value's `fingerprint`.
    """
    # A short one turns up by chance inside a longer word.
    patterns = [
        re.escape(own) if len(own) >= _SHORTEST_KEY else rf"(?<![^\W_]){re.escape(own)}(?![^\W_])"
        for own in secrets_of(values, key).union(known)
    ]

    def holds_one(key: str, value: Any) -> bool:
        is_own = type(value) in (str, int) and bool(_names_in(key))
        return is_own and any(re.search(pattern, str(value)) for pattern in patterns)

    def hide(key: str, value: Any) -> Any:
        if not holds_one(key, value):
            return value
        if not holds_one(key, without_defaults := _DEFAULT.sub(r"\1", str(value))):
            return without_defaults
        return f"<hidden {fingerprint(value)}>" if told_apart else HIDDEN

    return mapped(values, hide, key)


def fingerprint(value: Any) -> str:
    """16 bits of a hash: enough to show that two values differ, and too few to find one by."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:4]


def hidden_in_words(words: Sequence[str], known: Collection[str] = ()) -> list[str]:
    """A command without its secrets. A word's value may be a whole mapping, or a sweep's values."""
    return [_hidden_in_word(word, known) for word in words]


def _secrets_in(key: str, value: Any) -> list[str]:
    """The value if it is a secret, and the passwords and keys that it holds as a text."""
    if type(value) not in (str, int) or not _names_in(key):
        return []
    text = str(value)
    named = [(f"kwargs.{''.join(name)}", own) for *name, own in _NAMED.findall(text)]
    placed = [("kwargs.password", "".join(found)) for found in _PLACED.findall(text)]
    return [own for pair in ((key, text), *named, *placed) for own in _written_out(*pair)]


def _written_out(key: str, text: str) -> list[str]:
    """The text, if it is a secret under that key. Of a reference, its default and what is by it."""
    names, parts = _names_in(key), [text]
    if "${oc.env:" in text:
        beside = re.findall(r"[\w-]+", re.sub(_SCHEME, "", _REFERENCE.sub("", text)))
        parts = [default.strip("'") for _, default in _DEFAULT.findall(text)] + beside
    if is_secret(key):
        # A command spells all as text. A small number is a setting, unless it is a password.
        number = "" if re.search("pass|pwd", str(names)) else r"|[-\d.]{,5}"
        setting = f"true|false|null|none|auto{number}"
        return [x for x in parts if len(x) >= _SHORTEST and not re.fullmatch(setting, x.lower())]
    is_hinted = any(map(_HINT.search, names))
    return [x for x in parts if is_hinted and len(x) >= _SHORTEST_KEY and _LIKE_A_KEY.search(x)]


def _names_in(key: str) -> list[str]:
    """The user's own names in a dotted key, as `api_key` for `apiKey` or `API-KEY`."""
    own = _USERS_OWN.search(key)
    if not own or key.endswith("._target_"):
        return []
    names = re.sub(r"(?<=[a-z])(?=[A-Z])|[-\s]", "_", own[4]).lower().split(".")
    return [name.rstrip("_0123456789") for name in names]


def _hidden_in_word(word: str, known: Collection[str]) -> str:
    key, sign, value = word.partition("=")
    spans = [(key.lstrip("+~"), 0, len(value))]
    if re.search(r"(?<!\$)\{", value):
        spans += [(f"kwargs.{pair[1]}", *pair.span(2)) for pair in _PAIR.finditer(value)]
    pieces, done = [key, sign], 0
    for name, start, end in spans:
        text = value[start:end]
        has_pairs = re.match(r"\{|\[[^\]]*(?<!\$)\{", text) and not _written_out(name, text)
        if start >= done and not has_pairs and (shown := hidden(text, name, known=known)) != text:
            pieces += [value[done:start], shown]
            done = end
    return "".join([*pieces, value[done:]])
