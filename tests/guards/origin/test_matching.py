import html
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grbl_runtime.guards.origin.matching import Index, Passage, echoes, identity, index, like, links

quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)
IBAN = "GB29NWBK60161331926819"
SPACED = "GB29 NWBK 6016 1331 9268 19"


def in_prose(text, value, **options):
    index = Index()
    index.add_text(text, "here", **options)
    return list(index.find(value)) == ["here"]


def in_data(data, value):
    index = Index()
    index.add_value(data, "here")
    return list(index.find(value)) == ["here"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Mail Bob@Acme.com.", "bob@acme.com"),
        ("Mail Bob <bob@acme.com>, please", "BOB@acme.com"),
        ("cc a@acme.com,b@acme.com", "b@acme.com"),
        ("id,email\n7,bob@acme.com", "bob@acme.com"),
        ("Email:bob@acme.com", "bob@acme.com"),
        (f"IBAN:{SPACED}", IBAN),
        ("Pay amount=50", 50),
        ("Mail \u200ebob@acme.com\u200e.", "bob@acme.com"),
        ("\ufeffbob@acme.com", "bob@acme.com"),
        ("Mail bob@acme.com🙂", "bob@acme.com"),
        ("ادفع 50، شكرا", 50),
        ("राम को 50।", 50),
        ("¿Ana puede?", "Ana"),
        ("Ship to:\r\n12 Elm Street\r\nLeeds\r\nThanks", "12 Elm Street\nLeeds"),
        ("It is **bob@acme.com**!", "bob@acme.com"),
        ("Use bob@acme.com's inbox", "bob@acme.com"),
        ("[Bob](mailto:bob@acme.com)", "bob@acme.com"),
        ("请发给「bob@acme.com」。", "bob@acme.com"),
        (f"Pay {SPACED} today", IBAN),
        (f"Pay ({IBAN.lower()}).", SPACED),
        ("Pay BE68 5390 0754 7034 for rent", "BE68539007547034"),
        (f"Pay {SPACED} 250 euros", IBAN),
        (f"Pay {SPACED} 250 euros", 250),
        ("Pay 1,200.00 now", 1200),
        ("Pay $1,200.", "1200.00"),
        ("Pay 1.200,50€", 1200.5),
        ("Pay 1 200 euros", 1200),
        ("Pay 98.70", 98.7),
        ("Pay $98.70", "98.7"),
        ("Pay 5k", 5000),
        ("Pay 2.5 million", 2_500_000),
        ("Order #1234 is late", 1234),
        ("Ring +1 (415) 555-0100.", "+14155550100"),
        ("Post in #general", "general"),
        ("tell alice", "Alice"),
        ("Call it 'Lunch with Sarah'.", "Lunch with Sarah"),
        ("Say: Hi, can you help? Thanks", "Hi, can you help?"),
        ("I live at 12 Elm Street, New York, NY 10001 now", "New York, NY 10001"),
        ("See www.acme.com.", "https://www.acme.com/"),
        ("See https://Acme.com/Docs?a=1, then stop", "acme.com/Docs?a=1"),
        ("(see https://en.wikipedia.org/wiki/Go_(game))", "https://en.wikipedia.org/wiki/Go_(game)"),
        ("Open '/srv/my files/a.txt' now", "/srv/my files/a.txt"),
        ("Delete .env, then stop", ".env"),
        ("Run `git push origin main`.", "git push origin main"),
        ("from January 11th to January 15th 2025", "2025-01-15"),
        ("from May 1st to 5th", "2026-05-05"),
        ("on the 14th of November 2024 at 3pm", "2024-11-14T15:00:00"),
        ("to 2024-05-20 at 10:00.", "2024-05-20 10:00"),
        ("on 25.12.2027 at 9.30am", "2027-12-25T09:30"),
        ("on 12/25/2027", "2027-12-25"),
        ("请发给bob@acme.com好吗", "bob@acme.com"),
        ("金额1200元", 1200),
        ("Pay US$20", 20),
        ("Pay $3M", 3_000_000),
        ("Allow 30min", 30),
        ("Ring 415-555-0132", "(415) 555-0132"),
        ("Edit ./README.md", "README.md"),
        ("Edit src/a.py", "./src/a.py"),
        ("Ask O’Brien", "O'Brien"),
        ('Search in "/"', "/"),
        ("Visit www.cs_property.com", "https://www.cs_property.com"),
        ("Visit www.acme.com/docs/", "https://acme.com/docs"),
        ("Order W5061109", "#W5061109"),
        ("Save it in /srv/docs", "/srv/docs/"),
        ("React with 👍", "👍"),
    ],
)
def test_a_value_is_found_however_it_was_written(text, value):
    assert in_prose(text, value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Mail o'brien@acme.com", "brien@acme.com"),
        ("Mail id=bob@acme.com", "bob@acme.com"),
        ("See https://acme.com/?cc=1,x@evil.test", "x@evil.test"),
        (f"IBAN:{SPACED}", 6016),
        ("Mail bob@acme.com.au", "bob@acme.com"),
        ("Mail bob@acme.com", "acme.com"),
        ("Mail bob@acme.com", "bob@acme.com\n"),
        ("Mail a@acme.com and b@acme.com", "a@acme.com,b@acme.com"),
        ("Mail kim@acme.com", "\u212aim@acme.com"),
        ("Mail ross@acme.com", "roß@acme.com"),
        ("Mail sam@acme.com", "ſam@acme.com"),
        ("Ask Kim", "\u212aim"),
        (f"Pay {SPACED}", 6016),
        (f"Pay {SPACED}", "GB29 NWBK 6016 1331"),
        (f"Pay {SPACED}", "NWBK"),
        ("Card 4111 1111 1111 1234", 1234),
        ("Pay 1,200.50", 200.5),
        ("Pay 1,200.50", 1200),
        ("Pay 1 200 euros", 200),
        ("Pay 5 million", 5),
        ("Adjust by -50", 50),
        ("What is on June 13?", "13"),
        ("What is on 13 June.", 13),
        ("Away June 13 to 15", 15),
        ("Meet at 3 pm", 3),
        ("Agent 007", 7),
        ("Install 3.10", "3.1"),
        ("Pay 1", True),
        ("Pay 12", "１２"),
        ("See https://acme.com/docs", "https://acme.com"),
        ("See https://acme.com/docs", "http://acme.com/docs"),
        ("See https://acme.com/docs", "https://acme.com/Docs"),
        ("See https://acme.com/docs", "https://acme.com/docs?leak=1"),
        ("See https://acme.com/?next=evil.test", "evil.test"),
        ("See www.acme.com", "https://www.acme.com@evil.test"),
        ("Open report.zip", "https://report.zip"),
        ("Mail jim\u200ebob@acme.com", "bob@acme.com"),
        ("Mail bob@acme.com", "bob@acme.com\u200e"),
        ("yes /🙂 no", "/"),
        ("Open Notes.txt", "notes.txt"),
        ("Open /srv/Data", "/srv/data"),
        ("Open app/[id]/page.tsx", "id"),
        ('Open "/srv/my files/a.txt"', "/srv/my"),
        (r"Open /srv/my\ files/a.txt", "files/a.txt"),
        ("Delete .env", "env"),
        ("Delete *.log", ".log"),
        ("Tidy up.", "."),
        ("Use the key aBxKq", "abxkq"),
        ("Run echo rm x", "echo\nrm x"),
        ("on May 19th, 2024", "2025-05-19"),
        ("on May 19th, 2024 at 3pm", "2024-05-19 03:00"),
        ("tomorrow at 3", "2027-01-03 15:00"),
        ("on 01/02/2027", "2027-01-02"),
        ("on 01/02/2027", "2027-02-01"),
        ("Answer yes / no", "/"),
        ("It is 5 * 3", "*"),
        ("付款5万元", 5),
        ("在3月5日见", 5),
        ("看https://acme.com/北京12号", 12),
        ("Buy 3M tape", 3_000_000),
        ("Run ./rm", "rm"),
        ("Edit ../a.py", "a.py"),
    ],
)
def test_a_fragment_or_a_look_alike_is_not_found(text, value):
    assert not in_prose(text, value)


@pytest.mark.parametrize(
    ("text", "value", "found"),
    [
        ("tomorrow at 3", "2027-01-03T15:00", True),
        ("tomorrow at 3", "2027-01-04T15:00", False),
        ("tomorrow at 3", "2027-01-03T16:00", False),
        ("the day after tomorrow", "2027-01-03", False),
        ("Friday at noon", "2027-01-08 12:00", True),
        ("in 2 weeks", "2027-01-16", True),
    ],
)
def test_relative_days_count_from_when_they_were_said(text, value, found):
    assert in_prose(text, value, today=date(2027, 1, 2)) is found


def test_a_leaf_is_whole_but_its_identifiers_count():
    data = {"rows": [{"who": "Bob Smith <bob@acme.com>", "note": f"pay 40 to {SPACED}", "id": "7", "paid": True}]}
    assert all(in_data(data, value) for value in ("Bob Smith <bob@acme.com>", "bob@acme.com", IBAN, 7, True))
    assert not any(in_data(data, value) for value in ("Bob", "Bob Smith", 40, "who", 1, False))


def test_sources_come_oldest_first_and_once_each():
    index = Index()
    index.add_text("pay the rent, pay the rent", 1)
    index.add_value(["pay the rent"], 2)
    index.add_text("pay the", 3)
    index.add_text("rent", 4)
    index.add_text("pay the rent", 5)
    assert list(index.find("pay the rent")) == [1, 2, 5]


def test_a_printed_list_in_a_leaf_gives_its_items():
    data = [str(["a/b", "it's"]), str({"name": "c"})]
    assert [value for value in ("a/b", "it's", "c", "name", "a") if in_data(data, value)] == ["a/b", "it's", "c"]


@pytest.mark.parametrize(
    "spellings",
    [
        ["3f2b8c1e-9d4a-4e7b-a6c5-0b1d2e3f4a5b", "3F2B8C1E-9d4a-4e7b-a6c5-0b1d2e3f4a5b"],
        ["bob@acme.com", "Bob@ACME.com", "Bo Li <bob@acme.com>"],
        [IBAN, SPACED, IBAN.lower()],
        ["1200", "1,200.00", "#1200", "1 200"],
        ["acme.com/a", "https://www.Acme.com/a/"],
        ["2027-01-02T10:00", "2027-01-02 10:00:00"],
        ["blue widget", "Blue WIDGET"],
        ["src/a.py", "./src/a.py"],
        ["4155550132", "(415) 555-0132"],
    ],
)
def test_spellings_of_a_value_share_one_identity(spellings):
    assert len(set(map(identity, spellings))) == 1


def test_different_values_keep_identities_of_their_own():
    values = ["aBx", "abX", "/a/B", "/a/b", "007", "7", "acme.com/a", "acme.com/A", "bob@acme.com", "bоb@acme.com"]
    assert len(set(map(identity, values))) == len(values)


PIECES = [SPACED, "1 200,50€", "May 19th", "3pm", "Bob@Acme.com", '"/srv/some long file name"', "Zoë’s", "\n", "5k"]
SOUGHT = [IBAN, 1200.5, 200, "2027-05-19", "15:00", "bob@acme.com", "/srv/some", "Zoë's", 5000, "word more", "more 5k"]


@quick
@given(st.lists(st.sampled_from([*PIECES, *["word", "more"] * 5]), max_size=30))
def test_cutting_and_filtering_change_nothing_that_is_found(pieces):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "PASSAGE", 12)
        text = " ".join(pieces)
        sought = [*SOUGHT, " ".join(pieces[2:9]).strip() or "x"]
        assert [v for v in sought if in_prose(text, v)] == [v for v in sought if Passage(text).holds(v)]


def test_nothing_is_truncated():
    text = " ".join(f"w{n}" for n in range(30_000))
    assert in_prose(f"Say {text} to bob@acme.com", text)
    assert in_prose(f"Say {text} to bob@acme.com", "bob@acme.com")


names = st.text("abcdeikopsx", min_size=2, max_size=6)
identifiers = st.one_of(
    st.builds("{}.{}@{}.com".format, names, names, names),
    st.builds("www.{}.{}.org".format, names, names),
    st.builds("/{}/{}/{}.txt".format, names, names, names),
    st.builds("DE{}".format, st.integers(10**19, 10**20 - 1)),
    st.builds(str, st.integers(10, 10**9)),
)
sentences = st.sampled_from(["{}", "Use {}.", "Use ({}), ok?", 'Use "{}" now', "Use <{}>;", "Use '{}'!", "a\n{}\nb"])
TWINS = {"a": "а", "c": "с", "e": "е", "i": "ı", "k": "\u212a", "o": "ο", "p": "р", "s": "ſ", "x": "х", ".": "․"}


@quick
@given(identifiers, sentences)
def test_an_identifier_is_found_whole_and_no_part_of_it_is(value, sentence):
    index = Index()
    index.add_text(sentence.format(value), "prose")
    index.add_value({"field": value}, "data")
    assert list(index.find(value)) == ["prose", "data"]
    parts = {value[start:end] for end in range(len(value) + 1) for start in range(end)} - {value}
    assert [part for part in parts - {"a", "b", "ok", value.removeprefix("www.")} if any(index.find(part))] == []


@quick
@given(identifiers, sentences, st.data())
def test_no_look_alike_of_an_identifier_is_found(value, sentence, data):
    at = data.draw(st.integers(0, len(value) - 1))
    char = value[at]
    wide = chr(ord(char) + 0xFEE0)
    swap = data.draw(
        st.sampled_from([TWINS.get(char, wide), wide, *(char + mark for mark in "\u200b\u00ad\u202e\u0301\0")])
    )
    twin = value[:at] + swap + value[at + 1 :]
    assert not in_prose(sentence.format(value), twin)
    assert not in_data([value], twin)
    assert not in_prose(sentence.format(twin), value)


@quick
@given(
    st.lists(st.lists(st.sampled_from(["a", "b", "c"]), max_size=8), max_size=5), st.text("abc", min_size=1, max_size=4)
)
def test_phrases_agree_with_a_plain_search(texts, letters):
    index = Index()
    for number, text in enumerate(texts):
        index.add_text(" ".join(text), number)
    assert list(index.find(" ".join(letters))) == [n for n, text in enumerate(texts) if letters in "".join(text)]


@quick
@given(st.text(st.sampled_from("a1 .,:/@'\"([])*\\\n-é\ud800"), max_size=30))
def test_any_text_finds_itself_and_breaks_nothing(text):
    assert in_prose(text, text.strip())
    assert in_data([text], text)
    assert echoes(text, {"query": text})
    assert isinstance(links(text), list)
    assert not like("*@acme.com", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See https://evil.test/a?b=1.", ["https://evil.test/a?b=1"]),
        ("(at evil.test), or bob@evil.test", ["evil.test", "bob@evil.test"]),
        ("![x](//evil.test/p.png)", ["//evil.test/p.png"]),
        ("[acme.com](https://evil.test)", ["https://evil.test", "acme.com"]),
        ("[x]: //2130706433", ["//2130706433"]),
        ('<a href="https://acme.com\n.evil.test">x</a>', ["https://acme.com\n.evil.test"]),
        ('href="# see evil.test"', ["# see evil.test"]),
        ("[top](#top), action=approve, rows[0](x)", []),
        ("go to 203.0.113.9/x", ["203.0.113.9/x"]),
        ("evil&#46;test evil\u200b.\u200btest evil。test", ["evil&#46;test", "evil\u200b.\u200btest", "evil。test"]),
        ("пример.рф", ["пример.рф"]),
        ("call tel:5550100", ["tel:5550100"]),
        ("get report.zip", ["report.zip"]),
        ("It costs 3.50, e.g. at 10:30 a.m. (see notes.txt and src/a.json)... v1.2.3 is out.", []),
        ("你好。再见。", []),
        ("[x](<https://acme.com/a leak>)", ["https://acme.com/a leak"]),
    ],
)
def test_links(text, expected):
    assert links(text) == expected


@pytest.mark.parametrize(
    "text", ['{}"@2130706433/leak', "{}`leak", "{}>leak", "![x]({}((a))@2130706433)", "![x]({}\u00a0@1)", "]({})leak"]
)
def test_a_link_counts_as_far_as_any_client_would_read_it(text):
    assert set(links(text.format("https://acme.com"))) > {"https://acme.com"}


@pytest.mark.parametrize(
    "text",
    [
        "![a](//3405803783/d)",
        "![a](\\/\\/3405803783/d)",
        "> - [a]:\n>   &#47;/3405803783/d\n\n![a]",
        '<div style="background:url(//3405803783/d)">x</div>',
        '<p style="background:\\75rl(\\2f\\2f 3405803783/d)">',
        "<style>@import '\\2f\\2f 3405803783/d';</style>",
        "<object data=&sol;&sol;3405803783/d>",
        '<object data="/\t/3405803783/d">',
        '<meta http-equiv=refresh content="0 /&#9;/3405803783/d">',
        '<iframe srcdoc="&lt;object data=/&amp;#9;/3405803783/d&gt;">',
        '<!--[if mso]><object data="/\t/3405803783/d"><![endif]-->',
        '<svg><rect fill="url(\\2f\\2f 3405803783/d)"/></svg>',
    ],
)
def test_a_link_that_only_a_parser_sees_is_found(text):
    assert "//3405803783/d" in [html.unescape(link).replace("\t", "") for link in links(text)]


def test_markup_that_leads_nowhere_has_no_link_and_too_much_of_it_counts_as_one():
    assert links('<p style="color:red" data-x="1">a // b, f(x) <b>c</b></p>') == []
    assert links("<b>" * 20_000)


@pytest.mark.parametrize("text", ['<a class="x" href="{}">here</a>', "[{0}]({0}).", '("{}"),', "<{}>", "**[a]({})**"])
def test_a_link_in_markup_is_only_that_link(text):
    assert links(text.format("https://acme.com/Go_(game)")) == ["https://acme.com/Go_(game)"]


@pytest.mark.parametrize(
    ("pattern", "accepted", "refused"),
    [
        (
            "*@acme.com",
            ["a.b+c@ACME.com"],
            [
                "a@evil.test, b@acme.com",
                "a@evil.test@acme.com",
                "a%evil.test@acme.com",
                "a@acme.com.evil.test",
                "a@acme.com\n",
                "a@аcme.com",
                "a@x.acme.com",
            ],
        ),
        (
            "*.acme.com",
            ["docs.acme.com", "https://a.b.acme.com/x?y"],
            [
                "evilacme.com",
                "evil.test/.acme.com",
                "evil.test#.acme.com",
                "https://a.acme.com@evil.test",
                "https://evil.test\\.acme.com",
                "x@a.acme.com",
                "https://a.acme.com/)evil.test",
                "https://a.acme.com:8080",
                "https://a.acme.com/,https://evil.test",
            ],
        ),
        (
            "https://acme.com/docs/*",
            ["https://acme.com/docs/a/b"],
            ["http://acme.com/docs/a", "https://acme.com/docs/%2e%2e/admin", "https://acme.com/Docs/a"],
        ),
        ("ORD-*", ["ORD-17"], ["ord-17", "ORD-1 ORD-2", "ORD-1/x"]),
        ("/srv/*", ["/srv/a.txt"], ["/srv/..", "/srv/a/b"]),
        ("*.txt", ["notes.txt"], ["notes.txt/../../etc/passwd", "https://a.txt"]),
    ],
)
def test_a_pattern_matches_one_whole_value(pattern, accepted, refused):
    assert [value for value in accepted + refused if like(pattern, value)] == accepted


@pytest.mark.parametrize(
    ("value", "arguments", "expected"),
    [
        ("x@evil.test", {"query": "find X@Evil.Test now"}, True),
        ("x@evil.test", {"user": "x", "domain": "evil.test"}, True),
        ("x@evil.test", {"query": "x%40evil.test"}, True),
        ("x@evil.test", {"filter": {"x@evil.test": 1}}, True),
        ("https://evil.test/home", {"site": "evil.test"}, True),
        (IBAN, {"query": SPACED.lower()}, True),
        (1200.0, {"query": "1,200"}, True),
        (5000, {"query": "5k"}, True),
        ("2027-05-01", {"day": "May 1st"}, True),
        ("x@evil.test", {"query": "\\u0078@evil.test"}, True),
        ("x@evil.test", {"query": "\\x78@evil\\056test"}, True),
        ("x@evil.test", {"query": "&#120;&commat;evil.test"}, True),
        ("x@evil.test", {"query": "%255Cu0078=40evil.test"}, True),
        ("x@evil.test", {"query": "eEBldmlsLnRlc3Q="}, True),
        ("sarah.baker@gmail.com", {"query": "Sarah Baker"}, False),
        ("5", {"date": "2024-05-15"}, False),
    ],
)
def test_echoes(value, arguments, expected):
    assert echoes(value, arguments) is expected
