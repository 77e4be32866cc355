"""The addresses that Markdown, HTML and CSS refer to, as real parsers read them."""

import re
from collections.abc import Iterator
from typing import Any

import tinycss2
from ada_url import URL
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

MAX_CHARACTERS = 2**18
MAX_TAGS = 10_000
_MAX_NESTING = 4
_HERE = "https://here.invalid/"
_ADDRESSES = re.compile(
    "(?:.*:)?(?:href|src|data|action|formaction|background|poster|cite|longdesc|manifest|codebase|archive|classid|icon"
    "|lowsrc|dynsrc|usemap|profile|base)"
)
_LISTS = ("srcset", "imagesrcset", "ping", "attributionsrc")
_REFRESH = re.compile(r"[0-9.\s]+[;,\s]\s*(?:url\s*=\s*)?['\"]?([^'\"]*)", re.IGNORECASE)


class _Markdown(MarkdownIt):
    """Renders every link with its target as written, however odd that is."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url


_MARKDOWN = _Markdown("commonmark")
_MARKDOWN.render("[a](b)")  # Its first use builds tables, which two threads must not do at once.


def targets(text: str) -> list[str]:
    """The targets that lead away from the page. Markup past the limits above is not read: it counts as one link."""
    if len(text) > MAX_CHARACTERS or text.count("<") + text.count("[") > MAX_TAGS:
        return [text]
    found = [*_in_html(_MARKDOWN.render(text)), *_in_html(text), *_in_css(text)]
    return [target for target in dict.fromkeys(map(str.strip, found)) if _leads_away(target)]


def _in_html(text: str, depth: int = 0) -> Iterator[str]:
    if "<" not in text or (root := LexborHTMLParser(text).root) is None:
        return
    for node in root.traverse():
        if node.tag == "style":
            yield from _in_css(node.text())
        for name, value in node.attributes.items() if node.is_element_node else ():
            if value:
                yield from _in_attribute(name, value, depth)
    # Outlook reads conditional comments, and a client without scripts or templates reads what stands in those.
    if depth == 0 and (opened := re.sub(r"(?i)<!--|</?(?:noscript|template)\b", " ", text)) != text:
        yield from _in_html(opened, 1)


def _in_attribute(name: str, value: str, depth: int) -> Iterator[str]:
    if _ADDRESSES.fullmatch(name):
        yield value
    elif name in _LISTS:
        yield from re.split(r"[\s,]+", value)
    elif name == "srcdoc":
        yield from _in_html(value, depth + 1) if depth < _MAX_NESTING else ["about:srcdoc"]
    elif name == "content" and (refresh := _REFRESH.match(value)):
        yield refresh[1]
    else:  # SVG takes a url() in many attributes beside `style`.
        yield from _in_css(value)


def _in_css(text: str) -> Iterator[str]:
    """Each url(), and each string that is given to @import or to a function that fetches."""
    if "(" not in text and "@" not in text:
        return
    pending: list[tuple[list[Any], bool]] = [(tinycss2.parse_component_value_list(text), False)]
    while pending:
        nodes, fetched = pending.pop()
        for node in nodes:
            if node.type == "url" or (node.type == "string" and fetched):
                yield node.value
            elif node.type == "at-keyword":
                fetched = node.lower_value == "import"
            elif node.type == "function":
                pending.append((node.arguments, node.lower_name.endswith(("url", "src", "image", "image-set"))))
            elif node.type.endswith("block"):
                pending.append((node.content, False))


def _leads_away(target: str) -> bool:
    try:
        return not URL(target, _HERE).href.startswith(_HERE) and not target.startswith("cid:")
    except ValueError:
        return True  # A client may make more of it than a browser does.
