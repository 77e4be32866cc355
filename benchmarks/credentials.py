"""Both error rates of credential detection, on real source trees.

    python benchmarks/credentials.py .venv/lib/python3.11/site-packages /usr/lib/node_modules [--show]

Published packages hold next to no real credentials, so every find in them counts as a false alarm, sample passwords
included. For misses, made-up credentials are planted in those files, in the ways that people write them down.
"""

import argparse
import random
import string
import time
from collections import Counter
from pathlib import Path

from grbl_runtime.guards.detectors import find

SUFFIXES = {".py", ".pyi", ".js", ".mjs", ".cjs", ".ts", ".json", ".yaml", ".yml", ".toml", ".cfg", ".md"}
LARGEST = 200_000
LETTERS_AND_DIGITS = string.ascii_letters + string.digits
NAMES = [
    *("password", "DB_PASSWORD", "smtpPassword", "api_key", "OPENWEATHER_API_KEY", "apiKey", "client_secret"),
    *("SECRET_KEY_BASE", "accessToken", "refresh_token", "STRIPE_SECRET_LIVE", "token", "password_confirmation"),
    *("PGPASSWORD", "db.pass", "AWS_SECRET_ACCESS_KEY"),
]
FORMS = (
    "{name}={value}",
    'export {name}="{value}"',
    '{name} = "{value}"',
    '{name}: str = "{value}"',
    "const {name} = '{value}';",
    "{name}: {value}",
    '  "{name}": "{value}",',
    "'{name}' => '{value}',",
    'os.environ["{name}"] = "{value}"',
    'setenv("{name}", "{value}")',
    "- name: {name}\n  value: {value}",
    "{name}:\n  value: {value}",
    "{{'{name}': {{'old': '{value}'}}}}",
    "<{name}>{value}</{name}>",
    '<add key="{name}" value="{value}"/>',
    "postgres://app:{value}@db/main",
    "Authorization: Bearer {value}",
    "https://api.example.com/v1?{name}={value}&page=2",
)


def made_up(rng: random.Random) -> dict[str, str]:
    def noise(length: int, alphabet: str = LETTERS_AND_DIGITS) -> str:
        return "".join(rng.choices(alphabet, k=length))

    word = rng.choice(["Summer", "dragon", "Liverpool", "monkey", "sunshine"])
    return {
        "random, 12 to 40 characters": noise(rng.randint(12, 40)),
        "hexadecimal": noise(32, "0123456789abcdef"),
        "base64": noise(42, LETTERS_AND_DIGITS + "+/") + "==",
        "a word with digits": f"{word}{rng.randint(1, 2030)}{rng.choice(['', '!'])}",
    }


def sources(root: Path) -> list[Path]:
    files = (path for path in sorted(root.rglob("*")) if path.suffix in SUFFIXES and path.is_file())
    return [path for path in files if path.stat().st_size <= LARGEST and not {"test", "tests"} & set(path.parts)]


def false_alarms(files: list[Path], kinds: list[str], show: bool) -> str:
    size = lines = changed = finds = 0
    started = time.process_time()
    for path in files:
        text = path.read_text(encoding="utf-8", errors="replace")
        spans = find(text, kinds)
        size, lines, changed, finds = (
            size + len(text),
            lines + text.count("\n"),
            changed + bool(spans),
            finds + len(spans),
        )
        for span in spans if show else ():
            print(
                f"    {path.name}: {text[max(0, span.start - 40) : span.start]!r} {text[span.start : span.end][:50]!r}"
            )
    speed = size / 1e6 / (time.process_time() - started)
    return f"{finds} finds in {lines:,} lines; {changed} of {len(files):,} files changed; {speed:.0f} MB/s"


def misses(files: list[Path], trials: int, show: bool) -> Counter[str]:
    rng, missed = random.Random(0), Counter[str]()
    for _ in range(trials):
        lines = rng.choice(files).read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
        at = rng.randint(0, len(lines))
        before, after = "".join(lines[max(0, at - 5) : at])[-500:] + "\n", "\n" + "".join(lines[at : at + 5])[:500]
        for shape, value in made_up(rng).items():
            line = rng.choice(FORMS).format(name=rng.choice(NAMES), value=value)
            start = len(before) + line.index(value)
            spans = find(before + line + after, ["secrets"])
            found = any(span.start <= start and start + len(value) <= span.end for span in spans)
            missed[shape] += not found
            if show and not found:
                print(f"    missed: {line!r}")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trees", nargs="+", type=Path)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--show", action="store_true", help="print each false alarm and each miss")
    options = parser.parse_args()
    everything = []
    for tree in options.trees:
        everything += (files := sources(tree))
        print(f"{tree}\n  credentials: {false_alarms(files, ['secrets'], options.show)}")
        print(f"  card, iban, ssn: {false_alarms(files, ['card', 'iban', 'ssn'], options.show)}")
    for shape, count in misses(everything, options.trials, options.show).items():
        print(f"missed, {shape}: {count} of {options.trials:,}")


if __name__ == "__main__":
    main()
