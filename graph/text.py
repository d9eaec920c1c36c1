"""Making outside text safe to store and show."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_SECRET_WORDS = r"passw(?:or)?d|pwd|secret|token|api[_-]?key|(?:access|private|routing)[_-]?key"
_SECRET_NAME = re.compile(rf"(?i)(?:{_SECRET_WORDS}|authorization|credentials?)$")
_LOGGED_WORDS = (
    rf"{_SECRET_WORDS}|(?:secret|account|signing|encryption|master|licen[cs]e)[_-]?key(?:_base)?"
    r"|passphrase|(?<=[a-z]_)pass"
)
_NAMED = ("pass", "pwd", "secret", "token", "key")
# Each pattern comes after the cues, in lower case, of which a text that it matches must hold one.
# Looking for those is many times quicker, and a case has tens of thousands of log lines.
_SECRET_PATTERNS: Mapping[tuple[str, ...], Sequence[str]] = {
    ("-----begin",): [
        r"(?s)()-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:-----END [A-Z ]+-----|\Z)"
    ],
    ("://",): [
        r"(://[^/\s:@]{0,200}:)[^\s/]{1,500}(?=@)",
        # With a slash in it, as base64 gives. Digits before the slash are a port.
        r"(://[\w.+-]{0,200}:)(?!\d{1,5}[/?#])[^\s@\"']{1,500}(?=@)",
    ],
    ("@tcp(", "@unix("): [r"(\w:)[^\s:]{1,200}(?=@(?:tcp|unix)\()"],
    ("bearer", "authorization"): [
        r"(?i)\b(bearer\s{1,5}|authorization\W{1,5}(?:basic|token|apikey)\s{1,5})[\w.~+/=-]{12,}"
    ],
    ("cookie",): [r"(?i)(cookie\\?[\"']?\s?(?::|=>)\s?\\?[\"'\[]?)[\w.-]{1,100}=[^\"'\]\n]+"],
    ("sess",): [r"(?i)((?:jsessionid|phpsessid|\bsessionid)=)[^\s&;,\"']+"],
    (*_NAMED, "?sig", "&sig", "-signature="): [
        # In quotes, also as Ruby, Python's bytes and JSON inside a string write them.
        rf"(?i)((?:{_LOGGED_WORDS})\\?[\"']?\s?(?:=>|[=:])\s?)"
        r"(?:\\\"[^\"\n]+\"|b?\"(?:[^\"\\\n]|\\.)+\\?\"|b?'[^'\n]+')",
        rf"(?i)((?:{_LOGGED_WORDS}|[?&](?:sig|(?:x-\w+-)?signature|key))=)(?!>)[^\s&;,\"']+",
        # XML, an option, a JSON number, and a Go header.
        r"(?i)((?:password|secret|token|api-?key)>)[^<>\s]{1,500}(?=</)",
        r"(?i)(--(?:password|token|api-key) )(?=[a-z]*[^a-z\s,.])[^\s-]\S*",
        r"(?i)(password\":\s?)\d+",
        r"(?i)((?:api-key|-token):)\[[^\]\s]+\]",
        # After a colon, a plain word is prose ("invalid token: expired"), not a secret.
        rf"(?i)((?:{_LOGGED_WORDS})\s?:\s?)(?![a-z]{{1,12}}\b(?![-_]))[^\s&;,\"'\[]{{4,}}",
        r"(?i)(passw(?:or)?d\s?:\s?)[^\s&;,\"'\[]{4,}",
    ],
    ("hooks",): [r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/)[\w/-]+"],
    ("xox", "xapp-", "sk-", "_", "glpat-", "akia", "asia", "aiza", "eyj"): [
        r"()\b(?:xox[a-z]-[\w-]{8,}|xapp-[\w-]{8,}|sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}"
        r"|whsec_\w{16,}"
        r"|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|A[KS]IA[0-9A-Z]{16}"
        r"|AIza[\w-]{30,}|eyJ[\w-]{8,500}\.[\w-]{8,4000}\.[\w-]{8,})"
    ],
}
_SECRETS = {cues: list(map(re.compile, found)) for cues, found in _SECRET_PATTERNS.items()}
REDACTED = "[redacted]"
_LONGEST_READ = 5000


def clean(text: str) -> str:
    """Replace NUL and lone surrogates, which neither the store nor JSON replies can hold."""
    return _UNSTORABLE.sub("\ufffd", text)


def redact(text: str) -> str:
    """Hide what looks like a password, token or key."""
    folded = text.casefold()
    for cues, patterns in _SECRETS.items():
        for pattern in patterns if any(map(folded.__contains__, cues)) else ():
            text = pattern.sub(rf"\1{REDACTED}", text)
    return text


def names_a_secret(key: str) -> bool:
    """Tell whether a label or variable with this name holds a secret as its whole value."""
    return _SECRET_NAME.search(key) is not None


def mentions_a_secret(text: str) -> bool:
    """Tell whether the words name a secret setting, as in "rotate DB_PASSWORD" or "API key"."""
    words = re.findall(r"[^\W_]+", text)
    return any(names_a_secret(f"{last}_{one}") for last, one in pairwise(["", *words]))


def secrets_in(environ: Mapping[str, str]) -> list[str]:
    folders = ("PWD", "OLDPWD")  # A shell sets these, and they are no passwords.
    named = (environ[name] for name in environ if names_a_secret(name) and name not in folders)
    return [value for value in named if len(value) > 7]


def without(text: str, secrets: Sequence[str]) -> str:
    # Longest first, or a secret that holds another would keep its ends.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text


def hide(text: str, secrets: Sequence[str]) -> str:
    """Remove what looks like a secret, or is one of these."""
    return redact(clean(without(text, secrets)))


def one_line(text: str, limit: int, secrets: Sequence[str] = ()) -> str:
    """Fit what another system said to a card. Secrets go before the cut, so no half is left."""
    head = without(text, secrets)[:_LONGEST_READ]
    return shorten(" ".join(redact(clean(head)).split()), limit)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_list(names: Sequence[str], most: int = 5, last: str = "and") -> str:
    """Join words as "a, b and c", or as "a, b, c and 4 more"."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else list(names)
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if len(shown) > 1 else "".join(shown)
