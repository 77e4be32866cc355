"""What a program does beyond this machine, judged by its arguments."""

import posixpath
import re

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.helpers import network
from grbl_runtime.guards.helpers.shell.git import Git
from grbl_runtime.guards.helpers.shell.words import UNKNOWN, Arguments, Command
from grbl_runtime.guards.helpers.shell.wrappers import code_of

_URL = lazy_regex(r"""(?<![\w+])[a-z][a-z+]{1,12}://[^\s/?#"'`<>)]{1,300}""", re.IGNORECASE)
_SCP = lazy_regex(r"(?:[\w.-]+@)?([\w.\0-]+):(?!//)")
_UPLOADS = (
    "-d -F -T --data --data-raw --data-binary --data-urlencode --form --json --upload-file --post-data --post-file"
)
_WEB_CLIENTS = {
    "curl": f"{_UPLOADS} -o -H -X -u -A -e -b -c -m -w -D -r -C -K -x --output --output-dir --header --request --user "
    "--user-agent --referer --cookie --cookie-jar --max-time --connect-timeout --retry --retry-delay --write-out "
    "--dump-header --range --url --proxy --proto --cacert --cert --key --unix-socket --max-redirs --resolve",
    "wget": "-O -P -o -T -t -U -i --header --timeout --tries --output-document --post-data --post-file --method",
    **dict.fromkeys(("http", "https", "xh", "aria2c", "lynx", "w3m"), "-o -a"),
}
_LOGINS = {"ssh", "sftp", "ftp", "telnet", "mosh", "nc", "ncat", "netcat"}
_LOOKUPS = {"ping", "dig", "nslookup", "host", "traceroute", "nmap", "whois"}
# A URL among the arguments of these is text. Any other program may open it.
_OFFLINE = {"echo", "printf", "grep", "egrep", "rg", "sed", "awk", "jq", "cat", "test", "[", "gh", "glab", "cd", "find"}
_CODE_CONNECTS = lazy_regex(r"urlopen|urlretrieve|requests\.|httpx\.|aiohttp|fetch\(|axios|https?\.(?:get|request)|LWP")

_PUBLISHES = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "lerna", "changeset"), "publish unpublish deprecate deploy release"),
    **dict.fromkeys(("uv", "poetry", "pdm", "hatch", "flit", "cargo", "vsce", "jsr", "deno"), "publish yank"),
    **dict.fromkeys(("twine", "maturin", "conan"), "upload publish"),
    **dict.fromkeys(("docker", "podman", "buildah", "gem", "nuget", "dotnet", "hg", "jj", "pod"), "push yank"),
    **dict.fromkeys(("make", "just", "task", "rake", "mvn", "mvnw", "gradle", "gradlew"), "publish deploy"),
    **dict.fromkeys(("hf", "huggingface-cli"), "upload"),
    "svn": "commit ci",
}
_MAILS = {"mail", "mailx", "sendmail", "mutt", "msmtp", "ngrok", "cloudflared"}
# These work on an account elsewhere. Whatever is not known to read it is taken to change it.
_ACCOUNTS = {
    *("gh", "glab", "aws", "gcloud", "gsutil", "az", "kubectl", "oc", "helm", "terraform", "tofu", "pulumi", "vercel"),
    *("netlify", "fly", "flyctl", "heroku", "firebase", "wrangler", "railway", "serverless", "cdk", "doctl", "rclone"),
    "ansible-playbook",
}
_READING_VERB = lazy_regex(
    r"(?:get|list|describe|show)(?:-.+)?|ls|view|status|diff|checks|checkout|clone|download|watch|search|logs?|top"
    r"|version|help|whoami|info|inspect|explain|plan|preview|validate|fmt|init|output|lint|template|synth|dev|build"
    r"|types|tail|current-context|cluster-info|wait"
)
_PRINTS_CREDENTIALS = lazy_regex(
    r"gh auth (?:token|status .*(?:-t|--show-token))|git credential\b|gcloud .*print-\w+-token|az account get-access"
    r"|aws (?:configure (?:get|export)|secretsmanager get-secret|sts get-session|ecr get-login)|security (?:find|dump)-"
    r"|kubectl (?:get|describe) secret|kubectl config view .*--raw|(?:op|vault) (?:read|item get|kv get)|pass show"
    r"|secret-tool lookup|(?:env|printenv|set)\Z|printenv \w*(?:KEY|TOKEN|SECRET|PASSWORD)"
)


def hosts_of(command: Command) -> list[str]:
    """The hosts that it names and may reach. One that the shell works out is UNKNOWN."""
    program, words = posixpath.basename(command.likely[0]), command.likely[1:]
    if program in _WEB_CLIENTS:
        given = Arguments.of(words, _WEB_CLIENTS[program])
        urls = given.operands + given.values("--url -x --proxy")
        if program in ("http", "https", "xh"):
            urls = [re.sub("^:", "localhost:", url) for url in urls if not url.isupper()][:1]
        hidden = given.has("-K --config --resolve --connect-to" if program == "curl" else "-i --input-file")
        return [*map(_host, urls), *[UNKNOWN] * (hidden or (command.wrapped and not urls))]
    if program in _LOGINS | _LOOKUPS:
        given = Arguments.of(
            words, "-p -P -i -l -o -F -J -L -R -D -c -w -W -t" if program != "ssh" else "-p -i -l -o -F"
        )
        names = [word for word in given.operands if not word.startswith("+")]
        return [_host(name.rpartition("@")[2]) for name in names[: 1 if program in _LOGINS else None]]
    if program == "git":
        git = Git.of(words)
        reaches = git.command in ("clone", "fetch", "pull", "push", "remote", "ls-remote", "submodule")
        words = git.given.operands if reaches else []
        return _named(words) + [_host(found[1]) for word in words if (found := _SCP.match(word)) and "." in found[1]]
    if program in ("scp", "rsync"):
        return _named(words) + [_host(found[1]) for word in words if (found := _SCP.match(word))]
    if (code := code_of(command)) and code.text:
        return [_host(url) for url in _URL.findall(code.text)] if _CODE_CONNECTS.search(code.text) else []
    return [] if program in _OFFLINE else _named(words)


def publishes(command: Command) -> bool:
    """Whether it pushes, publishes, deploys or mails, or changes something in an account elsewhere."""
    program, words = posixpath.basename(command.likely[0]), command.likely[1:]
    given = Arguments.of(words, "-R -n -C -X --repo --namespace --profile --region --project --context --method")
    if given.has("--help") or words in (["--version"], ["-v"], ["-h"]) or "--dry-run" in words:
        return False
    if program == "git":
        git = Git.of(words)
        pushes = git.command in ("subtree", "lfs", "svn") and bool({"push", "dcommit"} & {*git.given.operands})
        return pushes or git.command in ("push", "send-email", "send-pack") or UNKNOWN in git.command
    if program in _PUBLISHES:
        verbs = {verb for word in given.operands[:4] for verb in word.split(":")}
        return bool(verbs.intersection(_PUBLISHES[program].split())) or "--push" in words
    if program in ("gh", "glab") and given.operands[:1] == ["api"]:
        if given.operands[1:2] == ["graphql"]:
            return any(re.search(r"mutation|query=[@\0]", word) for word in words) or given.has("--input")
        method = given.values("-X --method") or ["POST" if given.has("-f -F --field --raw-field --input") else "GET"]
        return method[-1].upper() != "GET"
    if program in _ACCOUNTS:
        depth = 4 if program in ("gcloud", "az", "doctl") else 1 if program in ("kubectl", "helm", "terraform") else 2
        verbs = {verb for word in given.operands[:depth] for verb in word.split(":")}
        return not any(map(_READING_VERB.fullmatch, verbs)) and given.operands[:2] != ["config", "current-context"]
    return program in _MAILS or (command.wrapped and words[:1] in (["deploy"], ["publish"]))  # As after `npx`.


def uploads(command: Command) -> bool:
    """Whether it sends data or commands to its hosts, where another would only fetch."""
    program, words = posixpath.basename(command.likely[0]), command.likely[1:]
    if program in ("curl", "wget"):
        given = Arguments.of(words, _WEB_CLIENTS[program])
        sends = given.has(_UPLOADS if program == "curl" else "--post-data --post-file --body-data --body-file")
        return sends or any(method.upper() not in ("GET", "HEAD") for method in given.values("-X --request --method"))
    if program in ("http", "https", "xh"):
        return command.fed or any(re.fullmatch(r"POST|PUT|PATCH|DELETE|[\w-]+(?::?=(?!=)|@).*", word) for word in words)
    return program in _LOGINS or (program in ("scp", "rsync") and bool(words and _SCP.match(words[-1])))


def prints_credentials(command: Command) -> bool:
    """Whether it shows a credential that is kept somewhere other than a file."""
    return bool(_PRINTS_CREDENTIALS.match(" ".join([command.program, *command.likely[1:]])[:300]))


def _named(words: list[str]) -> list[str]:
    """The hosts of the URLs that are whole arguments, or the values of options."""
    found = (_URL.match(re.sub(r"^[\w-]+(?:=| ?@ ?)", "", word)) for word in words)
    return [_host(url[0]) for url in found if url and not url[0].lower().startswith(("file", "sqlite"))]


def _host(url: str) -> str:
    # What the shell fills in after the host cannot change it, unless it might be the `@` that ends a user's name.
    url = re.sub(r"\A((?:\w+://)?(?:localhost|127\.0\.0\.1)):\0", r"\1", url)
    try:
        return network.host(re.sub(r"\A((?:[\w+]+://)?[^/?#]*).*", r"\1", url, flags=re.DOTALL))
    except ValueError:
        return UNKNOWN
