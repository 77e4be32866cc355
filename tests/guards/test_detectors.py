import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grbl_runtime.guards.detectors import KINDS, find, may_hold_secret
from grbl_runtime.guards.secrets.names import suspicion

# Made-up values, put together here so that secret scanners leave this file alone.
NOISE = "q7Rm2Xw9Lk4Zt8Bv1Nc6Hy3Js5Df0Ga7Pe2Uo9Wi4"
PEM = f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{NOISE}\n{NOISE}==\n-----END RSA PRIVATE KEY-----"

CREDENTIALS = [
    ("private_key", "", PEM),
    ("private_key", "", PEM.replace("\n", "\\n")),
    ("aws_key", "", "AKIA" + NOISE[:16].upper()),
    ("github_token", "", "ghp_" + NOISE[:36]),
    ("gitlab_token", "", "glpat-" + NOISE[:20]),
    ("anthropic_key", "", "sk-ant-api03-" + NOISE),
    ("openai_key", "", "sk-proj-" + NOISE),
    ("openai_key", "OPENAI_API_KEY=", "sk-" + NOISE),
    ("openai_key", "first line\\n", "sk-" + NOISE),
    ("stripe_key", "", "sk_live_" + NOISE[:24]),
    ("slack_token", "", "xoxb-1234-" + NOISE[:20]),
    ("google_key", "", "AIza" + NOISE[:35]),
    ("service_token", "", "hf_" + NOISE[:34]),
    ("jwt", "", f"eyJ{NOISE[:17]}.eyJ{NOISE}.{NOISE}"),
    ("authorization", "Authorization: Bearer ", NOISE),
    ("authorization", "authorization: basic ", "YW5uOmh1bnRlcjI="),
    ("password", "DB_PASSWORD=", "hunter2"),
    ("password", "password:\t", "hunter2"),
    ("password", "aws_secret_access_key = ", NOISE),
    ("password", "my password is ", "hunter2"),
    ("password", "login --token ", NOISE),
]
PERSONAL = [
    ("email", "", "ann.o'neil+bills@mail.acme.co.uk"),
    ("email", "", "josé@bücher.example"),
    ("card", "", "4111111111111111"),
    ("card", "in 2024 ", "4111 1111 1111 1111"),
    ("card", "", "3782-822463-10005"),
    ("iban", "", "DE89 3704 0044 0532 0130 00"),
    ("iban", "AB12 ", "gb29nwbk60161331926819"),
    ("ssn", "", "219-09-9999"),
    ("phone", "", "+44 20 7946 0958"),
    ("phone", "", "+1 (415) 555-0132"),
    ("phone", "", "(415) 555-0132"),
    ("ip_address", "", "93.184.216.34"),
]


def found(text, kinds=("secrets", "personal")):
    return [(span.kind, text[span.start : span.end]) for span in find(text, kinds)]


@pytest.mark.parametrize(("kind", "before", "value"), CREDENTIALS + PERSONAL)
def test_finds_exactly_the_value(kind, before, value):
    assert found(f"Zoë 🙂 \ud800 {before}{value} AND more") == [(kind, value)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("postgres://app:p@ss-w0rd@db/main", "p@ss-w0rd"),
        ('{"password": "correct horse battery"}', "correct horse battery"),
        ('"{\\"api_key\\": \\"abcdefgh\\"}"', "abcdefgh"),
        ("Server=db;Password=swordfish;User=sa", "swordfish"),
        ("password: swordfish\nport: 5", "swordfish"),
        ("DB_PASSWORD=a1&b;c,d\nPORT=5", "a1&b;c,d"),
        ("Driver=x;Pwd=hunter2;Uid=sa", "hunter2"),
        ("Cookie: theme=dark; session=a1b2c3\r\nHost: x", "theme=dark; session=a1b2c3"),
        ("Authorization: ApiKey a1b2c3d4e5", "a1b2c3d4e5"),
        ("curl -s -u ann:hunter2 https://acme.test", "hunter2"),
        ("PASSWORD=MyPassword!", "MyPassword!"),
        ("/feed?access_token=a1b2c3d4e5&page=2", "a1b2c3d4e5"),
        ("4111 1111 1111 1111 123", "4111 1111 1111 1111"),
        ("219-09-9999,4111111111111112", "219-09-9999"),
    ],
)
def test_finds_a_value_between_delimiters(text, value):
    assert [part for _, part in found(text, ["secrets", "card", "ssn"])] == [value]


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112, DE89 3704 0044 0532 0130 01, 000-12-3456, 0.4111111111111111",
        "order 1700000000000 on 2024-05-15 at 15:00:00+01:00 for +1200.50, version 1.2.3.4.5, host 10.0.0.1",
        "commit 9ccc16c5d575d595120f1cb70fea53cef0632f6b, id 123e4567-e89b-12d3-a456-426614174000",
        "the task-management-system-for-teams and sk-learn-is-a-fine-library, ghp_" + "x" * 36,
        "def login(password: str, token=None): return connect(password=password, api_key=self.api_key)",
        'token = get_token()\napi_key = os.environ["KEY"]\npassword = "${DB_PASSWORD}"\nsecret: <your secret>',
        'def f(password: str) -> None:\n  self._credentials = credentials\n  ENV_API_KEY = "OPENAI_API_KEY"',
        "Password: please choose one.",
        "The password is required. Basic economy-class, basic DTD-related, the bearer instrument.",
        '{"max_tokens": 100000000, "next_page_token": "a1b2c3d4e5f6"}',
        "https://acme.com:8443/a and postgres://app:${PASSWORD}@db/main",
        'if line == "-----BEGIN PRIVATE KEY-----":',
    ],
)
def test_leaves_ordinary_text_alone(text):
    assert found(text) == []


def test_looks_only_for_the_kinds_asked_for():
    text = "ann@acme.com paid with 4111111111111111, password=hunter2"
    assert found(text, ["card"]) == [("card", "4111111111111111")]
    assert found(text, ["secrets"]) == [("password", "hunter2")]
    assert found(text, []) == []
    with pytest.raises(ValueError, match="'cards' is not a kind"):
        find(text, ["cards"])


SECRET_KEYS = ["password", "newPassword", "api_key", "X-Api-Key", "Authorization", "client_secret", "token", "db_pass"]


def test_tells_secret_keys_from_their_look_alikes():
    harmless = ["max_tokens", "page_token", "nextToken", "key", "password_hint", "compass", "has_password"]
    assert [name for name in SECRET_KEYS + harmless if suspicion(name)] == SECRET_KEYS


FRAGMENTS = st.sampled_from(
    [before + value for _, before, value in CREDENTIALS + PERSONAL]
    + SECRET_KEYS
    + [
        '"',
        "\\",
        "\n",
        "\t",
        "'",
        " ",
        "=",
        ":",
        "://",
        "@",
        "é",
        "\0",
        "hunter2",
        "Bearer",
        "curl ",
        "-u ",
        "Cookie:",
        " is ",
        "ſecret",
        *("{", "}", ")", ".", ">", "</", ",", "value", "\n  ", "pwd"),
    ]
)
TEXTS = st.lists(FRAGMENTS | st.text(max_size=2), max_size=7).map("".join)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(TEXTS)
def test_prefilter_misses_nothing_and_spans_do_not_overlap(text):
    if find(text, ["secrets"]):
        assert may_hold_secret(orjson.dumps([text]))
    if suspicion(text):
        assert may_hold_secret(orjson.dumps({text: 1}))
    edges = [edge for span in find(text, KINDS) for edge in (span.start, span.end)]
    assert edges == sorted(edges)


def test_prefilter_passes_an_ordinary_call():
    assert not may_hold_secret(b'{"to":"ann@acme.com","url":"https://acme.com/task-1","passengers":5}')
