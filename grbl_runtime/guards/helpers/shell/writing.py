"""Sets apart the writing in a command, such as a commit's message, in which a file is only mentioned.

Invariant: a text counts as writing only if nothing else in the command could take it for a name or for code.
"""

import re

from grbl_runtime.guards.helpers.shell.files import PATTERN_FIRST, files_of
from grbl_runtime.guards.helpers.shell.git import Git
from grbl_runtime.guards.helpers.shell.read_only import only_reads
from grbl_runtime.guards.helpers.shell.script import read
from grbl_runtime.guards.helpers.shell.words import UNKNOWN, Arguments, Command
from grbl_runtime.guards.helpers.shell.wrappers import SHELLS, inline_script

# For each command that keeps or shows a text and never acts on it, the options that give one.
_TEXT_OPTIONS = {
    **dict.fromkeys(("git commit", "git tag", "git merge", "git stash", "git notes"), "-m --message"),
    **dict.fromkeys(("git add", "git push"), ""),
    "git log": "--grep -S -G",
    **dict.fromkeys(("gh pr", "gh issue", "gh release"), "-t -b -n --title --body --notes --subject --comment"),
    **dict.fromkeys(("glab mr", "glab issue"), "-t -d -m --title --description --message"),
}
_WINDOWS_PATH = re.compile(r"\\(?!n\b)\w")  # Its backslashes would be lost from the words.
_DOCUMENT = re.compile(r"(?:.*/)?(?:.+\.(?:md|rst|txt)|\.\w+ignore|\.git/info/exclude|README|CHANGELOG)")


def without_writing(text: str) -> str:
    """The words of a command other than its writing, or all of it if that is in doubt. Raises as `read` does."""
    script = read(text)
    is_taken_in = any(each.fed and not _only_keeps_text(each) for each in script.commands)
    if not script.plain or is_taken_in or _WINDOWS_PATH.search(text):
        return text
    # What is printed may go into a document, if nothing could run that next.
    saved = [each.path for each in script.redirections if each.writes]
    saved += [path for each in script.commands if each.program == "tee" for path in files_of(each).writes]
    only_shown = not saved or (all(map(_DOCUMENT.fullmatch, saved)) and all(map(_only_keeps_text, script.commands)))
    words = [word for each in script.commands for word in _other_words(each, only_shown)]
    rest = " ".join([*words, *(each.path for each in script.redirections)])
    return text if UNKNOWN in rest else rest


def _only_keeps_text(command: Command) -> bool:
    return only_reads(command) or command.words[0] == "tee" or _text_options(command) is not None


def _text_options(command: Command) -> str | None:
    name, *words = command.words
    if name == "git":
        git = Git.of(words)  # A setting can make git run its message, by naming a shell as the editor.
        words = [] if git.before.has("-c --config-env --exec-path") else [git.command]
    return _TEXT_OPTIONS.get(" ".join([name, *words[:1]]))


def _other_words(command: Command, only_shown: bool) -> list[str]:
    name, *words = command.words
    if options := _text_options(command):
        for option, value in Arguments.of(words, f"{options} -F").options:
            if option in options.split():
                _drop(words, value, f"{option}{value}", f"{option}={value}", f"-a{option[1:]}{value}")
        return [name, *words]
    if command.program in SHELLS and (script := inline_script(command)) and UNKNOWN not in script:
        _drop(words, script)  # Its commands are listed on their own.
    elif only_shown and name in ("echo", "printf"):
        return [name]
    elif only_shown and name in ("grep", "egrep", "fgrep", "rg"):
        given = Arguments.of(words, PATTERN_FIRST[name])
        by_option = given.has("-e -f --regexp --file --files")
        for pattern in given.values("-e --regexp") if by_option else given.operands[:1]:
            _drop(words, pattern)
    return [name, *words, "" if only_shown and name in ("cat", "tee") else command.input or ""]


def _drop(words: list[str], *spellings: str) -> None:
    """Take out one word that is spelt in one of these ways. Any twin of it stays."""
    if found := next((word for word in words if word in spellings), None):
        words.remove(found)
