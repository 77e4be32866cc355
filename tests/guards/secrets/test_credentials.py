"""Credentials are kept from the ledger, the model and other tools, whatever names them. Ordinary data is left alone."""

import json

import pytest

from grbl_runtime.guards.detectors import find

# Made-up values, put together here so that secret scanners leave this file alone.
VALUE = "q7Rm2Xw9Lk4Zt8Bv"
NOISE = VALUE + "1Nc6Hy3Js5Df0Ga7Pe2Uo9Wi4" + VALUE[::-1]
UUID = "41111111-1111-1111-8123-de89370400ab"
CONSTITUTION = "{name: agent, include: [secrets], tools: {look: {effect: read}, save: {effect: write, free: all}}}"

NAMED = [
    *({name: VALUE} for name in ("pwd", "PGPASSWORD", "password_confirmation", "SecretString", "API_KEY_PROD")),
    *({name: VALUE} for name in ("token_for_ci", "password_for_admin_user", "DBPASS", "OPENAI_KEY", "session_key")),
    {"op": "replace", "path": "/password", "value": VALUE},
    {"columns": [{"name": "user"}, {"name": "password"}], "rows": [["ann", VALUE]]},
    {"values": [["id", "user", "api_key"], [1, "ann", VALUE]]},
    {"password": {"old": VALUE}},
    {"credentials": {"user": "ann", "key": VALUE}},
    {"secrets": {"stripe": {"live": VALUE}}},
    {"api_keys": [VALUE]},
    {"env": [{"value": VALUE, "name": "MAIL_PASSWORD"}]},
    {"ParameterKey": "DbPassword", "ParameterValue": VALUE},
    {"Name": "/app/db", "Type": "SecureString", "Value": VALUE},
    {"kind": "Secret", "data": {"db": VALUE}},
    {"key": "region", "value": VALUE, "sensitive": True},
    {"element": "Password field", "text": VALUE},
    {"headers": [["X-Api-Key", VALUE]]},
    {"argv": ["login", "--password", VALUE]},
    {"body": f'{{"p\\u0061ssword": "{VALUE}"}}'},
    {"body": json.dumps({"password": {"value": VALUE}})},
    *(
        {"text": text.replace("%", VALUE)}
        for text in (
            "env:\n- name: MAIL_PASSWORD\n  value: %\n",
            "db:\n  password:\n    value: %\n  port: 5",
            "{'credentials': {'user': 'ann', 'key': '%'}}",
            "[{'name': 'API_TOKEN', 'value': '%'}]",
            "SECRET_KEY_BASE=%",
            'api_key: str = "%"',
            'os.environ["API_KEY"] = "%"',
            'setenv("API_KEY", "%")',
            "'password' => '%',",
            '<password>%</password> <add key="Password" value="%"/>',
            "**Password:** `%`",
            "CREATE USER ann IDENTIFIED BY '%'",
            "machine acme.com login ann password %",
            "- value: %\n  name: MAIL_PASSWORD",
            "{'ParameterKey': 'DbPassword', 'ParameterValue': '%'}",
            "<key>Password</key>\n<string>%</string>",
            '<entry key="db.password">%</entry>',
            '<input type="password" name="p" value="%">',
            "password: |\n  %\n",
            "tokens:\n  - %\n",
            'auth=("ann", "%")',
            "password=SecretStr('%')",
            "[credentials]\nkey = %",
            'variable "db_password" {\n  default = "%"\n}',
            "| password | % |",
            "mysql -u root -p% shop",
            "ALTER ROLE ann PASSWORD '%'",
        )
    ),
]
ORDINARY = [
    {
        "dependencies": {
            "cookie": "^0.7.1",
            "jsonwebtoken": "9.0.2",
            "secret": ">=1.0.0 <2",
            "js-tokens": "^3.0.0 || ^4",
        }
    },
    {"cookie": {"version": "0.7.1", "integrity": "sha512-" + NOISE}},
    {"token": "USDC", "token_address": "0x" + "a1" * 20, "max_tokens": 100000000, "ClientToken": UUID},
    {"credentials": "same-origin", "secret_name": "prod/db2", "SecretId": UUID, "PWD": "/home/ann/work"},
    {"usage": {"total_tokens": 1234567}, "PWD": "/Users/Ann/App2", "PUBLIC_KEY": VALUE, "auth": {"uid": VALUE}},
    {"columns": ["id", "password"], "rows": [[VALUE, None]]},
    {"errors": {"password": "Password is required"}, "labels": {"password": "Password"}},
    {"properties": {"password": {"type": "string", "minLength": 8}}, "required": ["password", "email"]},
    {"name": "Reset your password", "text": "Click the link to go on."},
    {"password": "${DB_PASSWORD}", "api_key": "<your key>", "token": ""},
    *(
        {"text": text}
        for text in (
            "token = base64Token\npassword = hashed_password_v2\nsecret = config?.oauth2.secret",
            "def sign(self, private_key: SSHPrivateKeyTypes, token: OAuthToken) -> None:",
            "const { token: authToken, password: pw1 } = await login({ apiKey: process.env.API_KEY })",
            '__all__ = ["APIKeys", "AsyncAPIKeys"]\nTOKEN_HEADER = "X-Auth-Token"',
            "const cookies = this.#res.getSetCookie(); o = {credentials:ce?T:void 0, withCredentials: merge2}",
            "if password == other or token != expected: pass",
            "--- PASS: TestLogin2 (0.00s)\nauth: oauth2\nmysql -u root -p shop",
            "password:\nport: a1b2c3d4e5f6",
        )
    ),
]


@pytest.fixture
def chat(start):
    return start(CONSTITUTION).conversation("one")


@pytest.mark.parametrize("data", NAMED, ids=str)
def test_a_named_credential_asks_and_reaches_neither_the_model_nor_the_ledger(start, tmp_path, data):
    chat = start(CONSTITUTION).conversation("one")
    decision = chat.check("save", data)
    assert (decision.verdict, decision.rules) == ("ask", ("secrets/in-call/guess",))
    for result in (data, json.dumps(data)):
        assert VALUE not in str(chat.record(chat.check("look"), result))
    chat.user_said(data)
    assert VALUE.encode() not in b"".join(path.read_bytes() for path in tmp_path.glob("grbl.db*"))


@pytest.mark.parametrize("data", ORDINARY, ids=str)
def test_ordinary_data_is_read_and_written_unchanged(chat, data):
    for result in (data, json.dumps(data, indent=2)):
        assert chat.record(chat.check("look"), result) == result
    assert chat.check("save", data).verdict == "allow"


@pytest.mark.parametrize(
    "token",
    [
        f"SG.{NOISE[:22]}.{NOISE[:43]}",
        f"M{NOISE[:24]}.{NOISE[:6]}.{NOISE[:27]}",
        f"123456789:{NOISE[:35]}",
        f"glagent-{NOISE}",
        "a1" * 16 + "-us12",
    ],
)
def test_a_vendors_token_is_denied_with_no_name(chat, token):
    assert chat.check("save", {"text": f"use {token} now"}).rules == ("secrets/in-call",)
    assert chat.record(chat.check("look"), f"use {token} now") == "use [redacted] now"


def test_a_signed_link_can_be_approved(start):
    grbl = start(CONSTITUTION)
    chat = grbl.conversation("one", principal="ann")
    args = {"url": f"https://b.s3.amazonaws.com/a.pdf?X-Amz-Credential={'AKIA' + VALUE.upper()}%2F2026"}
    grbl.approve(chat.check("save", args).id, by="bob")
    assert chat.check("save", args).verdict == "allow"


def test_a_login_tool_takes_a_password_but_no_vendors_token(start):
    chat = start("{name: agent, include: [{pack: secrets, logins: [login]}]}").conversation("one")
    assert chat.check("login", {"password": VALUE}).verdict == "allow"
    assert chat.check("login", {"password": "ghp_" + NOISE[:36]}).verdict == "deny"
    assert chat.check("post", {"password": VALUE}).verdict == "ask"


def test_skipping_the_rule_on_calls_skips_its_guess(start):
    chat = start("{name: agent, include: [{pack: secrets, skip: [in-call]}]}").conversation("one")
    assert chat.check("login", {"password": VALUE}).verdict == "allow"


@pytest.mark.parametrize("text", [UUID, "version 8.0.1.2", "pkg==12.4.5.8", "Chrome/120.0.0.0", "section 4.1.2.6"])
def test_ids_and_versions_are_not_personal_data(text):
    assert find(text, ["personal"]) == []
