"""Credentials that their format gives away: vendors' tokens and private keys.

The vendors' patterns come from detect-secrets. Only formats that it lacks are written here.
"""

import re
from importlib import import_module

from grbl_runtime.guards.secrets.spans import START, Detector, only

LONG_WORD = r"[\w-]{20}"
"""Every token of the library's formats holds this. Importing the library is slow, so that waits until one is seen."""

# Left out: plugins for public ids (Twilio), and those that go by a name or by entropy, which `assignments` covers.
_PLUGINS = {
    "aws.AWSKeyDetector": "aws_key",
    "github_token.GitHubTokenDetector": "github_token",
    "gitlab_token.GitLabTokenDetector": "gitlab_token",
    "openai.OpenAIDetector": "openai_key",
    "stripe.StripeDetector": "stripe_key",
    "slack.SlackDetector": "slack_token",
    "jwt.JwtTokenDetector": "jwt",
    "discord.DiscordBotTokenDetector": "service_token",
    "mailchimp.MailchimpDetector": "service_token",
    "pypi_token.PypiTokenDetector": "service_token",
    "sendgrid.SendGridDetector": "service_token",
    "square_oauth.SquareOAuthDetector": "service_token",
    "telegram_token.TelegramBotTokenDetector": "service_token",
}
LIBRARY_KINDS = frozenset(_PLUGINS.values())

# RE2 has neither lookahead nor long repeats, and `_token` reads to the end of the word anyway.
_WHERE_IT_ENDS = re.compile(r"(?:,\d+(?=\}\(\?!)|\(\?!\\w\)\Z)")
_MADE_UP = re.compile(r"[a-z]{1,15}(?:[-_.][a-z]{1,15}){3,}|.{0,16}([xX*0])\1{7,}")


def _token(kind: str, pattern: str) -> Detector:
    """Vendors lengthen their tokens, so the rest of the word counts. `ghp_xxxx` and `sk-learn-is-a-library` do not."""
    real = only(lambda token: len(token) >= 20 and not _MADE_UP.fullmatch(token))
    return Detector(kind, rf"(?:{START}|/bot)((?:{pattern})[\w-]*)", real, pattern)


def from_library() -> list[Detector]:
    detectors = []
    for plugin, kind in _PLUGINS.items():
        module, name = plugin.split(".")
        for pattern in getattr(import_module(f"detect_secrets.plugins.{module}"), name).denylist:
            if '\\"' not in pattern.pattern:  # One with quotes describes an assignment, and not a token.
                detectors.append(_token(kind, _WHERE_IT_ENDS.sub("", pattern.pattern.strip())))
    return detectors


_KEY_HEADER = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"

OTHERS = (
    Detector(
        "private_key",
        rf"({_KEY_HEADER}(?:[\w+/=\s\\:,.]|-\w)*(?:-----END [A-Z0-9 ]{{0,40}}-----)?)",
        only(re.compile(r"[A-Za-z0-9+/]{16}").search),
        _KEY_HEADER,
    ),
    _token("github_token", r"github_pat_\w{30}"),
    _token("anthropic_key", r"sk-ant-[\w-]{20}"),
    _token("openai_key", r"sk-(?:(?:proj|svcacct|admin|or)-[\w-]{20}|[A-Za-z0-9]{20})"),
    _token("stripe_key", r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16}"),
    _token("slack_token", r"(?:xox[a-z]|xapp)-[A-Za-z0-9-]{15}"),
    _token("google_key", r"AIza[\w-]{35}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20}"),
    _token(
        "service_token",
        r"(?:hf|npm|gsk|r8|ntn|lin_api)_[A-Za-z0-9]{30}|hv[sb]\.[\w-]{24}|(?:xai|pplx)-[A-Za-z0-9]{40}|dapi[a-f0-9]{32}"
        r"|(?:shp(?:at|ss|ca)|do[opr]_v1|lsv2_(?:pt|sk)|sbp)_[a-f0-9_]{32}|dckr_pat_[\w-]{27}|AGE-SECRET-KEY-1[A-Z0-9]{50}",
    ),
)
