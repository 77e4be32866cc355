import pytest

from grbl_runtime.guards.helpers.network import domain, domains, host, host_in, is_public, scheme


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://Docs.ACME.test.:8443/a?b#c", "docs.acme.test"),
        ("https://acme.test@evil.test/", "evil.test"),
        ("https://acme.test:443@evil.test", "evil.test"),
        ("https://evil.test#@acme.test", "evil.test"),
        ("https://evil.test/?next=https://acme.test", "evil.test"),
        ("www.acme.test/search?q=two words", "www.acme.test"),
        ("localhost:8080/x", "localhost"),
        ("https://аcme.test", "xn--cme-5cd.test"),
        ("https://ａcme。test", "acme.test"),
        ("http://2130706433/", "127.0.0.1"),
        ("http://0x7f.1/", "127.0.0.1"),
        ("http://[0:0:0:0:0:0:0:1]:80/", "[::1]"),
        ("postgres://ann@DB.acme.test/main", "db.acme.test"),
    ],
)
def test_host(url, expected):
    assert host(url) == expected


@pytest.mark.parametrize(
    "url",
    [
        *("", "/path", "https://", "https:///acme.test", "https:acme.test", "file:///etc/hosts", "javascript:alert(1)"),
        *("https://acme.test\\@evil.test", "https://a@b@acme.test", "https://ac\tme.test", "https://acme%2etest"),
        *("https://acme.test evil.test", "https://acme.test/ https://evil.test", "https://acme.test,evil.test"),
        *("mailto:ann@acme.test", "ann@acme.test", "https://acme..test", "https://evil.test／.acme.test"),
    ],
)
def test_a_url_that_parsers_read_differently_is_refused(url):
    with pytest.raises(ValueError, match=r"URL|host"):
        host(url)


def test_scheme():
    urls = ["HTTPS://a.test", " file:///x", "data:text/plain,x", "a.test:80/x", "a.test"]
    assert [scheme(url) for url in urls] == ["https", "file", "data", "", ""]


def test_is_public():
    public = ["https://acme.example", "http://93.184.216.34", "http://[2606:2800:220:1::1]"]
    private = [
        "localhost",
        "app.localhost.",
        "db",
        "db.internal",
        "127.1",
        "0",
        "10.1.2.3",
        "169.254.0.1",
        "100.64.0.1",
    ]
    private += [
        "010.0.0.1",
        "224.0.0.1",
        "[::1]",
        "[::ffff:10.0.0.1]",
        "[fd00::1]",
        "[64:ff9b::a00:1]",
        "[2002:a00:1::]",
    ]
    assert [url for url in public + [f"http://{name}/" for name in private] if is_public(url)] == public


def test_host_in_matches_whole_labels():
    names = ["ACME.test.", "a.b.docs.test", "docs.test", "notacme.test", "acme.test.evil.test", "www.acme.test"]
    assert [name for name in names if host_in(name, ["acme.test", "*.docs.test"])] == names[:2]


def test_domain_ignores_the_display_name():
    assert domain("Ann Lee <Ann@ACME.test>") == "acme.test"
    assert domain('"ann@acme.test, boss" <x@evil.test>') == "evil.test"
    assert domains(["a@x.test; B <b@y.test>", "c@bücher.test"]) == ["x.test", "y.test", "xn--bcher-kva.test"]


@pytest.mark.parametrize(
    "address",
    [
        *("", "ann", "x@evil.test, ann@acme.test", "x@evil.test ann@acme.test", "x@evil.test@acme.test"),
        *("x@evil.test <ann@acme.test>", '"x@evil.test"@acme.test', "x%evil.test@acme.test", "ann@acme.test/x"),
        *("ann@acme.test\nBcc: x@evil.test", "x@evil.test(ann@acme.test)"),
    ],
)
def test_domain_needs_one_plain_address(address):
    with pytest.raises(ValueError, match="address"):
        domain(address)
