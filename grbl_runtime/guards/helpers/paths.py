"""Compare file paths by their text. Symbolic links are the file system's business and are not seen."""

import ntpath
import posixpath
import re
import unicodedata
from collections import defaultdict
from fnmatch import translate
from functools import lru_cache
from itertools import repeat
from urllib.parse import unquote

from grbl_runtime.values import Json

_WINDOWS = re.compile(r"[A-Za-z]:|\\\\")
# A first part that a tool may expand: a home folder, a variable, a drive or a URL scheme.
_EXPANDS = re.compile(r"[~$]|%\w+%|[A-Za-z][\w+.-]*:")
_LONGEST_PATH = 32_767

_CREDENTIALS = (
    *(".ssh", ".aws", ".gnupg", ".kube", ".azure", ".oci", ".password-store", ".config/gcloud", ".config/gh"),
    *(".config/rclone", ".config/op", ".docker/config.json", ".m2/settings.xml", ".cargo/credentials*", ".vault-token"),
    *(".gem/credentials", ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".s3cfg", ".htpasswd"),
    *(".git-credentials", ".terraformrc", "*.tfstate", "*.tfstate.*", "credentials.json", ".credentials.json"),
    *("credentials.tfrc.json", "service-account*.json", "client_secret*.json", ".codex/auth.json", "huggingface/token"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk", "ssh_host_*_key", "kubeconfig"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "*.keychain", "*.keychain-db"),
    *(".env", ".env[._*?-]*", "?*.env", ".envrc", ".dev.vars", ".bash_history", ".zsh_history", ".psql_history"),
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/proc/*/environ", "/proc/*/task/*/environ", "/run/secrets"),
    "/var/run/secrets",
)
GIT_CONTROL = (".git/config", ".git/config.worktree", ".git/hooks", ".gitconfig")
"""Files that make git run programs."""
_TEMPLATE = re.compile(
    r"(?i)[._-](?:example|sample|template|tmpl|dist|defaults|schema)(?:\.env)?\Z|/(?:example|sample)\.env\Z"
)
_BACKUP = re.compile(r"(?i)(?:\.(?:bak|backup|old|orig|save|swp|tmp|gz|\d{1,8})|[~*]){1,4}\Z")

_NAMES_A_PATH = re.compile(
    r"(?:path|file|filename|dir|dirname|directory|directorie|folder)s?|source|destination|dest|dst|src|cwd"
)
_MAY_NAME_A_PATH = {
    "to",
    "from",
    "as",
    "into",
    "target",
    "output",
    "out",
    "input",
    "old",
    "new",
    "name",
    "location",
    "root",
}
_SEARCHED_OR_WRITTEN = {"query", "search", "find", "replace", "line", "lines", "code", "snippet", "data", "expression"}
_COMMENT = re.compile(r"(?://+|/\*+)\s")
_GLOB_ELSEWHERE = re.compile(r"(?:\.\.|~|/[\w.-]+)/(?:[\w./-]*/)?\*")
_LEAVES = re.compile(r"[/~\\]|[A-Za-z]:[/\\]|file:|(?:.*[/\\])?\.\.(?:[/\\]|\Z)")
PROSE = {
    *("content", "contents", "text", "body", "message", "subject", "title", "description", "summary", "comment"),
    *("note", "notes", "memo", "reason", "prompt", "question", "answer", "thought", "plan", "todos", "string", "str"),
    *("pattern", "regex", "replacement", "justification", "explanation"),
}
"""The last word of the name of an argument that holds writing, in which a path is only mentioned."""


def inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it, once `.` and `..` are resolved.

    A relative path is only ever inside a relative folder such as ".", since the tool's working folder is unknown.
    The answer must also hold for a tool that decodes percent signs or takes backslashes as separators.
    """
    windows = bool(_WINDOWS.match(folder))
    for one, other in zip(_forms(path), _forms(folder), strict=True):
        parts, base = _parts(one, windows), _parts(other, windows)
        if parts[: len(base)] != base or ".." in parts[len(base) :]:
            return False
    return True


def path_like(path: str, patterns: list[str]) -> bool:
    """Whether a path, or a folder on the way to it, matches a glob such as `*.pem` or `.git/hooks`, ignoring case."""
    return _matches(path, tuple(patterns))


def is_sensitive(path: str) -> bool:
    """Whether a path leads to credentials, or to a file that makes git run programs."""
    return holds_credentials(path) or _matches(path, GIT_CONTROL)


def holds_credentials(path: str) -> bool:
    """Whether a path is one where credentials are kept, or a backup of one. `.env.example` is only a template."""
    if _TEMPLATE.search(f"/{path}") and not re.search(r"[%:\\]", path):
        path = posixpath.dirname(path) or "."
    return _matches(path, _CREDENTIALS) or _matches(_BACKUP.sub("", path) or ".", _CREDENTIALS)


def paths_in(arguments: dict[str, object]) -> list[str]:
    """Every path among the arguments, at any depth, known by its argument's name or by its look. There must be one."""
    found = []
    for name, value in ((name, each) for name, values in named_values(arguments).items() for each in values):
        if not isinstance(value, str):
            if value is not None and _NAMES_A_PATH.fullmatch(name):
                raise ValueError(f"{name} must be text or a list of texts")
        elif names_a_path(name) or _looks_like_a_path(noun_of(name), value):
            found.append(value)
    if not found:
        raise ValueError("the call has no argument that names a path")
    return found


def _looks_like_a_path(word: str, value: str) -> bool:
    if word == "pattern":
        return bool(_GLOB_ELSEWHERE.match(value))
    if word in PROSE or word in _SEARCHED_OR_WRITTEN or "\n" in value or (_COMMENT.match(value) and ".." not in value):
        return False
    relative = word in _MAY_NAME_A_PATH and re.search(r"/|\A[^@]*\.[A-Za-z]\w*\Z|\A\$\{?[A-Z]|\Aid_", value[-300:])
    return bool(relative or _LEAVES.match(decoded(value)))


@lru_cache(maxsize=4096)
def names_a_path(argument: str) -> bool:
    """Whether an argument's name says that it holds a path."""
    return bool(_NAMES_A_PATH.fullmatch(noun_of(argument)))


@lru_cache(maxsize=4096)
def noun_of(name: str) -> str:
    """The word that says what an argument holds: "path" for `outputPath`, and "file" for `file_name`."""
    words: list[str] = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()) or [""]
    return (
        words[-2] if words[-2:-1] in (["file"], ["dir"], ["folder"]) and words[-1] in ("name", "names") else words[-1]
    )


def named_values(value: Json, name: str = "") -> dict[str, list[Json]]:
    """The plain values within a value, by the nearest key above each. In `files: {a.py: ...}`, that key is one."""
    found: dict[str, list[Json]] = defaultdict(list)

    def gather(holder: Json, name: str) -> None:
        if type(holder) is dict and names_a_path(name):
            found[name] += (key for key in holder if re.search(r"[./\\]", key))
        for key, item in holder.items() if type(holder) is dict else zip(repeat(name), holder):
            if type(item) is dict or type(item) is list:
                gather(item, key)
            else:
                found[key].append(item)

    gather([value], name)
    return found


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    for form in set(_forms(path)):
        # Windows opens ".env." and ".env::$DATA" as ".env".
        normal = posixpath.normpath(re.sub(r"\A/+", "/", form.lower()))
        parts = [part.partition(":")[0].rstrip(". ") for part in normal.split("/")]
        for length, glob in _globs(patterns).items():
            if any(glob.match("/".join(parts[start : start + length])) for start in range(len(parts) - length + 1)):
                return True
    return False


@lru_cache(maxsize=256)
def _globs(patterns: tuple[str, ...]) -> dict[int, re.Pattern[str]]:
    """One regular expression for the patterns of each number of parts."""
    grouped: dict[int, list[str]] = {}
    for pattern in (pattern.lower().rstrip("/") for pattern in patterns):
        grouped.setdefault(pattern.count("/") + 1, []).append(translate(pattern))
    return {length: re.compile("|".join(globs)) for length, globs in grouped.items()}


def decoded(path: str) -> str:
    """A path as a lenient tool may read it, with percent signs, look-alike letters and backslashes undone."""
    return unicodedata.normalize("NFKC", unquote(unquote(path))).replace("\\", "/").strip()


def _forms(path: str) -> tuple[str, str]:
    if not path or len(path) > _LONGEST_PATH or re.search(r"[\x00-\x1f]", path):
        raise ValueError(f"a path must be one line of 1 to {_LONGEST_PATH:,} characters")
    return path, decoded(path)


def _parts(path: str, windows: bool) -> list[str]:
    """Where a path starts, then the names below that."""
    if windows:
        drive, rest = ntpath.splitdrive(ntpath.normcase(path))
        # Windows drops trailing spaces, which would turn ".. " into "..".
        return [drive, *_parts("/".join(part.rstrip(" ") for part in rest.split("\\")), False)]
    start = "/" if path.startswith("/") else "."
    if _EXPANDS.match(path):
        start, _, path = path.partition("/")
        path = f"./{path}"
    return [start, *(part for part in posixpath.normpath(path).split("/") if part not in ("", "."))]
