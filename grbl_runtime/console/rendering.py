"""Templates. Invariant: every value is escaped as it is printed, with its hidden characters spelt out."""

import json
import re
import time
from datetime import UTC, datetime
from decimal import Decimal

import jinja2
from markupsafe import Markup

from grbl_runtime.console import pictures
from grbl_runtime.guards.constitution.amendments import as_yaml, difference
from grbl_runtime.guards.origin.teaching import Teaching
from grbl_runtime.learning.incidents.stages import LIVE
from grbl_runtime.learning.repairs import wording
from grbl_runtime.text import call_text, clip, visible


def _shown(value: object) -> object:
    return value if isinstance(value, Markup) else "" if value is None else visible(str(value), keep="\n\t")


def _prose(text: str) -> Markup:
    """One of the library's messages, with what stands between backticks set as code."""
    parts = re.split(r"`([^`\n]+)`", visible(text, keep="\n\t"))
    return Markup("").join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


def _seconds(moment: float | datetime) -> float:
    return moment.timestamp() if isinstance(moment, datetime) else moment


def _span(seconds: float) -> str:
    size, unit = next(((s, u) for s, u in ((86_400, "d"), (3600, "h"), (60, "min")) if seconds >= 1.5 * s), (1, "s"))
    return f"{seconds / size:.0f} {unit}"


def _duration(seconds: float) -> str:
    """Exactly, in the largest unit that divides it."""
    size, unit = next(((s, u) for s, u in ((86_400, "d"), (3600, "h"), (60, "m")) if seconds % s == 0), (1, "s"))
    return f"{_exact(seconds / size)}{unit}"


def _exact(number: float) -> str:
    return f"{Decimal(str(number)):,f}".removesuffix(".0")


def _relative(moment: float | datetime) -> str:
    ahead = _seconds(moment) - time.time()
    return f"in {_span(ahead)}" if ahead > 1 else f"{_span(max(-ahead, 0))} ago"


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("grbl_runtime.console"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(
    pictures=pictures,
    difference=difference,
    call_text=call_text,
    wording=wording,
    live_stages=LIVE,
    teaching_of=Teaching.of,
)
templates.filters.update(
    utc=lambda moment: datetime.fromtimestamp(_seconds(moment), UTC).strftime("%Y-%m-%d %H:%M:%S UTC"),
    prose=_prose,
    relative=_relative,
    span=_span,
    duration=_duration,
    exact=_exact,
    lines=lambda text: text.replace("\r\n", "\n"),
    clip=lambda value, width: clip(str(value), width),
    json=lambda value: json.dumps(value, ensure_ascii=False, default=str),
    text=lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2),
    yaml=as_yaml,
    percent=lambda value, digits=1: "–" if value is None else f"{value:.{digits}%}",
    number=lambda value: "–" if value is None else f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}",
)
