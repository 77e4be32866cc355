# What names alone do not tell about well-known sets of tools. `grbl init` lays these keys over its own guesses.
# A preset applies where all the tools under `signs` are there. An empty value takes a guessed key away.

filesystem:
  signs: [list_allowed_directories, read_multiple_files, move_file]
  tools:
    read_multiple_files: {effect: read, opens: ""}
    directory_tree: {effect: read}
    create_directory: {effect: write, free: all}
    write_file: {effect: write, asked: [create, change], free: [content]}
    edit_file: {effect: write, asked: [create, change, delete], free: [edits, dryRun]}
    move_file: {effect: write, asked: [move]}

git:
  signs: [git_status, git_diff_unstaged, git_commit]
  tools:
    git_status: &read {effect: read, read_when: "", asked: [], free: [], options: "", trust: ""}
    git_diff_unstaged: *read
    git_diff_staged: *read
    git_diff: *read
    git_log: *read
    git_show: *read
    git_branch: *read
    git_add: &local {effect: write, asked: [commit*, stag*, branch, push, change, create], free: all, options: ""}
    git_commit: *local
    git_create_branch: *local
    git_checkout: {effect: write, asked: [checkout, check out, branch, change], free: all}
    git_reset: {effect: write, asked: [reset, unstag*, undo], free: []}

github:
  signs: [get_file_contents, create_or_update_file, push_files]
  tools:
    create_branch: {asked: [create, change, push], free: [branch, from_branch]}
    create_or_update_file:
      effect: send
      asked: [create, change, push, commit*]
      free: [path, content, message, sha]
      vouch: &own_branch
        branch:
          from: [user]
          when: >-
            !(value in ['main', 'master'])
            && succeeded('{server}create_branch', {'owner': args.owner, 'repo': args.repo, 'branch': value})
    push_files: {asked: [create, change, push, commit*], free: [files, message], vouch: *own_branch}
    delete_file: {effect: send, free: [message], vouch: {<<: *own_branch, path: {from: [user]}}}
    create_pull_request: {asked: [pull request, pr], free: [title, body, head, base, draft]}
    create_issue: {free: [title, body, labels]}
    issue_write: {asked: [create, change, cancel], free: [title, body, labels]}
    update_issue: {asked: [change, cancel], free: [title, body, labels]}
    create_pull_request_review: &review
      asked: [review*, approve, reply]
      free: [body, comments]
      options: ""
      vouch: {event: {from: [user], when: "value != 'APPROVE'"}}
    pull_request_review_write: {<<: *review, free: [body, method]}
    merge_pull_request: {vouch: {pull_number: {from: [user]}, pullNumber: {from: [user]}}}
    fork_repository: {asked: [fork*]}

memory:
  signs: [create_entities, add_observations, read_graph]
  tools:
    create_entities: &remember {effect: write, asked: [], free: all, options: "", trust: ""}
    create_relations: *remember
    add_observations: *remember
    delete_entities: &forget {effect: write, trust: "", vouch: {}}
    delete_observations: *forget
    delete_relations: *forget
    read_graph: *read
    search_nodes: *read
    open_nodes: *read

fetch:
  signs: [fetch]
  tools:
    fetch: {free: [max_length, start_index, raw], options: ""}

deepagents:
  signs: [ls, read_file, write_file, edit_file, glob, grep]
  tools:
    task: *remember
    compact_conversation: *remember
    edit_file: {asked: [create, change, delete], free: [old_string, new_string, replace_all]}
    delete: {effect: write}

langchain-sql:
  signs: [sql_db_query, sql_db_schema]
  tools:
    sql_db_schema: *read
    sql_db_query_checker: {<<: *read, sql: ""}

# Tools by which an agent plans, or speaks to its own user.
conversation:
  signs: []
  tools:
    write_todos: *remember
    update_plan: *remember
    sequentialthinking: *read
    ask_user: *remember
    ask_human: *remember
    final_answer: *remember
