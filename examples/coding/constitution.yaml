# A coding agent. Source files, test output and web pages are all untrusted, so it is exposed almost at once.
# It may edit code and run the tests, and so can run any code: give the shell a sandbox with no network or credentials.
name: coding
prompt: trusted

values:
  commands: [pytest, ruff check, ruff format, mypy, git status, git diff, git log, git add, ls]
  runs_elsewhere: [.git, .github, .gitlab-ci.yml, .pre-commit-config.yaml, .vscode]

include:
  - secrets
  - {pack: paths, tools: [read_file, list_files, write_file], folders: ["."]}
  - {pack: shell, tools: [run_shell]}

tools:
  read_file: {effect: read}
  list_files: {effect: read}
  fetch:
    effect: send  # the request tells the site whatever is in the URL
    vouch:
      url: {from: [user], like: ["https://docs.python.org/*", "https://developer.mozilla.org/*"]}
  write_file:
    effect: write
    free: [content]
    vouch:
      path: &editable {from: [user], when: "!path_like(value, values.runs_elsewhere)"}
  run_shell:
    effect: write
    shell: command
    writes: *editable
    vouch:
      command: {from: [user], when: "runs_only(value, values.commands)"}
  git_commit: {effect: write, free: [message]}
  git_push:
    effect: send
    asked: []  # it pushes to its own branches without being told to
    vouch:
      remote: {like: [origin]}
      branch: {from: [user], like: ["agent/*"]}

rules:
  - id: named-branch
    tools: [git_push]
    when: "!has(args.branch) || args.branch in [null, '']"
    then: deny
    because: With no branch, git would push whichever is checked out.
    instead: Name the branch.
