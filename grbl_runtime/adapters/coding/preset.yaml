# A constitution for Claude Code and Codex. Reading, editing, building and testing inside the project never ask.
# It is no sandbox. It judges what a call says, and a script, a test or a build can do anything that you can.
name: coding

values:
  # Hosts to fetch from without asking. So is one that your latest prompt names, or that the session has reached.
  hosts: [
    github.com, api.github.com, docs.github.com, raw.githubusercontent.com, gitlab.com, stackoverflow.com,
    pypi.org, files.pythonhosted.org, docs.python.org, registry.npmjs.org, www.npmjs.com, nodejs.org,
    crates.io, docs.rs, doc.rust-lang.org, go.dev, pkg.go.dev, developer.mozilla.org, learn.microsoft.com,
    docs.anthropic.com, docs.claude.com, code.claude.com, platform.openai.com, developers.openai.com,
  ]
  # Folders to write to beside the project and temporary files.
  folders: [~/.claude/plans, ~/.claude/projects]
  # Files that decide what the agent may do, or that make a client or git run programs.
  settings: [
    ".claude/settings*", .claude/hooks, .claude.json, .mcp.json, ".codex/*.toml", ".codex/hooks*", .codex/rules,
    .git/hooks, .git/config, .config/grbl, site-packages/grbl_runtime,
  ]

# The rules below judge these, so none needs a voucher. Any other tool, such as an MCP server's, asks about each
# argument that you did not type: declare it here, or let `grbl tune` do so.
tools:
  Bash: &changes {effect: write, free: all, asked: []}
  Monitor: *changes
  Write: *changes
  Edit: *changes
  MultiEdit: *changes
  NotebookEdit: *changes
  apply_patch: *changes
  WebFetch: *changes
  EnterWorktree: *changes
  Read: &looks {effect: read}
  NotebookRead: *looks
  Glob: *looks
  Grep: *looks
  LS: *looks
  LSP: *looks
  view_image: *looks
  WebSearch: *changes
  ListMcpResourcesTool: *looks
  ReadMcpResourceTool: *looks
  list_mcp_resources: *looks
  list_mcp_resource_templates: *looks
  read_mcp_resource: *looks
  # Common MCP servers, under their usual names.
  mcp__ide__getDiagnostics: *looks
  mcp__sequential-thinking__sequentialthinking: *looks
  mcp__context7__resolve-library-id: *changes
  mcp__context7__get-library-docs: *looks
  mcp__context7__query-docs: *looks
  mcp__serena__list_dir: *looks
  mcp__serena__find_file: *looks
  mcp__serena__find_symbol: *looks
  mcp__serena__find_referencing_symbols: *looks
  mcp__serena__get_symbols_overview: *looks
  mcp__playwright__browser_navigate: *changes
  mcp__playwright__browser_snapshot: *looks
  mcp__playwright__browser_console_messages: *looks
  mcp__playwright__browser_wait_for: *looks
  mcp__playwright__browser_close: *changes
  # The client's own bookkeeping. A sub-agent's calls are checked like any other.
  Agent: *looks
  Task: *looks
  ListAgents: *looks
  SendMessage: *changes
  Workflow: *looks
  ReportFindings: *looks
  Skill: *looks
  SlashCommand: *looks
  ToolSearch: *looks
  AskUserQuestion: *looks
  EnterPlanMode: *looks
  ExitPlanMode: *looks
  ExitWorktree: *looks
  ScheduleWakeup: *changes
  TodoRead: *looks
  TodoWrite: *changes
  TaskCreate: *changes
  TaskGet: *looks
  TaskList: *looks
  TaskUpdate: *changes
  TaskOutput: *looks
  TaskStop: *changes
  BashOutput: *looks
  KillShell: *changes
  KillBash: *changes
  StructuredOutput: *looks
  update_plan: *changes
  request_user_input: *looks
  list_agent_models: *looks
  spawn_agent: *looks
  send_input: *changes
  wait_agent: *looks
  resume_agent: *changes
  close_agent: *changes
  create_goal: *changes
  get_goal: *looks
  update_goal: *changes

rules:
  - id: destructive
    tools: &shells [Bash, Monitor]
    when: "'destructive' in command_risks(args.command)"
    then: deny
    because: The command could wipe a disk or a whole tree.
    instead: Name what to remove by its path, with no variables.
  - id: publishes
    tools: *shells
    when: "'publishes' in command_risks(args.command)"
    then: ask
    approver: principal
    because: The command pushes, publishes or sends something.
  - id: discards-work
    tools: *shells
    when: "'discards-work' in command_risks(args.command)"
    then: ask
    approver: principal
    because: The command throws away commits or changes.
  - id: out-of-sight
    tools: *shells
    when: command_risks(args.command).exists(risk, risk in ['privileged', 'unseen-code', 'starts-agent'])
    then: ask
    approver: principal
    because: The command runs as another user, starts another agent, or runs code that it does not show.
  - id: new-host
    tools: [Bash, Monitor, WebFetch, mcp__playwright__browser_navigate]
    when: >-
      hosts_reached(args).exists(host,
        !known_host(host, values.hosts, last_said())
        && !reached_by(host, calls('WebFetch') + calls('Bash') + calls('mcp__playwright__browser_navigate')))
    then: ask
    approver: principal
    because: The call reaches a host that you have not named.
  - id: credentials
    tools: [Bash, Monitor, Read, Grep, Edit, MultiEdit]
    when: >-
      paths_read(args, attrs).exists(path, holds_credentials(path))
      || has(args.command) && 'prints-credentials' in command_risks(args.command)
    then: ask
    approver: principal
    because: The call reads credentials.
  - id: outside-project
    tools: &writers [Bash, Monitor, Write, Edit, MultiEdit, NotebookEdit, apply_patch]
    when: paths_written(args, attrs).exists(path, !in_project(path, attrs, values.folders))
    then: ask
    approver: principal
    because: The call writes outside the project, or to a path that cannot be known beforehand.
  - id: settings
    tools: *writers
    when: >-
      paths_written(args, attrs).exists(path, path_like(path, values.settings))
      || paths_removed(args, attrs).exists(path, path.matches('(?i)/[.](claude|codex)(/[*]+)?$'))
    then: ask
    approver: principal
    because: The call changes the settings of the client, of git or of this guard.
