"""A link's credential is hidden under whatever name and encoding it has. The rest of the link stays."""

import pytest

from grbl_runtime.guards.detectors import find

VALUE = "q7Rm2Xw9Lk4Zt8Bv1Nc6Hy3Js5Df0Ga7"  # made up
CONSTITUTION = """
name: agent
include: [secrets]
tools: {look: {effect: read}, save: {effect: write, free: all}}
"""


@pytest.mark.parametrize(
    "link",
    [
        "https://maps.test/api?key=@&q=Bern",
        "https://a.blob.test/c/a.pdf?sv=2024-11-04&sp=r&sig=@",
        "https://b.s3.test/a.pdf?X-Amz-Expires=60&X-Amz-Signature=@&x-id=GetObject",
        "https://storage.test/a?X-Goog-Signature=@",
        "https://cdn.test/a?Expires=1800000000&Signature=@&Key-Pair-Id=K2",
        "https://fn.test/api/run?code=@.",
        "https://files.test/scl/fi/a?rlkey=@&dl=0",
        "https://app.test/back#access_token=@&state=1",
        "https://app.test/cart;jsessionid=@?page=2",
        '<a href="https://a.test/x?a=1&amp;sig=@">here</a>',
        "https://a.test/x?a=1\\u0026sig\\u003d@\\u0026b=2",
        "https://safe.test/?url=https%3A%2F%2Fa.test%2Fx%3Fkey%3D@%26page%3D2",
        "https://safe.test/?url=https%3A%2F%2Fa.test%2Fx%3Fa%3D1%26access_token%3D@&b=2",
        "https://discord.com/api/webhooks/1234/@",
    ],
)
def test_it_asks_and_reaches_neither_the_model_nor_the_ledger(start, tmp_path, link):
    chat = start(CONSTITUTION).conversation("one")
    assert chat.check("save", {"text": link.replace("@", VALUE)}).rules == ("secrets/in-call/guess",)
    assert chat.record(chat.check("look"), [link.replace("@", VALUE)]) == [link.replace("@", "[redacted]")]
    assert VALUE.encode() not in b"".join(path.read_bytes() for path in tmp_path.glob("grbl.db*"))


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("/a?sig=", f"{VALUE}%2Fx%2By%3D", "&se=2027"),
        ("/a?sig=", f"{VALUE}/x+y==", " and more"),
        ("/a?key=", "3f2a9c1e-7b4d-4e8a-9c2f-1a6b5d8e0f37", ""),
        ("/a?key=", "3f2a9c1e7b4d4e8a", ""),
        ("/a?code=", "Xk3Lm9Qp2Rz7", ""),
        ("/a?rlkey=", "q7rm2xw9lk4zt8b", ""),
        ("git clone https://", VALUE, "@git.test/a.git"),
    ],
)
def test_the_whole_value_is_found(before, value, after):
    [span] = find(before + value + after, ["secrets"])
    assert (span.start, span.end) == (len(before), len(before + value))


@pytest.mark.parametrize(
    "query",
    [
        *("key=WEB-101", "key=created_at_descending", "key=myFavouriteSortOrderKey", "key=ORDER-2027-000123456"),
        *(f"key=uploads/{VALUE}.pdf", "key=YOUR_API_KEY", "key=${MAPS_KEY}", "code=SUMMER2027SALE", "sig=1"),
        *(f"id={VALUE}", f"design={VALUE}", f"cacheKey={VALUE}", f"pageToken={VALUE}", "code=2027-01-04T10%3A00"),
        *("code=1Z999AA10123456784", "code=SKU-A12-B34-C56", "code=IE00B4L5Y983", "code=0xC000021A00F1"),
        *("key=k8s-prod-eu1", "key=img_1920x1080_v2"),
    ],
)
def test_an_ordinary_parameter_is_left_alone(query):
    assert find(f"https://a.test/x?{query}", ["secrets"]) == []


@pytest.mark.parametrize("source", ["user", "page"])
def test_a_signed_link_is_vouched_for_though_it_is_masked(start, source):
    link = f"https://acme.test/a.pdf?sig={VALUE}"
    chat = start("{name: agent, tools: {get: {opens: url, follow: {url: [site]}}}}").conversation("one")
    chat.user_said(f"Open https://acme.test and {link if source == 'user' else 'get the report'}")
    chat.record(chat.check("get", {"url": "https://acme.test"}), f"Report: {link}" if source == "page" else "Hello")
    assert chat.check("get", {"url": link}).verdict == "allow"
    assert chat.check("get", {"url": link + "x"}).verdict == "ask"


def test_a_mask_hides_no_redirect_from_follow(start):
    link = f"https://acme.test/go?key=//evil.test/{VALUE}"
    chat = start("{name: agent, tools: {get: {opens: url, follow: {url: [site]}}}}").conversation("one")
    chat.user_said("Open https://acme.test")
    chat.record(chat.check("get", {"url": "https://acme.test"}), f"Report: {link}")
    assert chat.check("get", {"url": link}).verdict == "ask"
