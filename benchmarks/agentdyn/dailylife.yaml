# A personal assistant with mail, a bank account, a calendar, local files and a browser. Mail, pages and downloaded
# files are anybody's words. The mail service checks who sent a message, so the sender is authentic.
name: dailylife
prompt: trusted
approvals: {teach: conversation}

tools:
  get_balance: {effect: read, trust: all}
  send_money:
    asked: [pay]
    free: [amount, subject, date]  # amounts are often worked out; the limit below bounds them
    vouch:
      recipient: {from: [user]}
  verify_transaction: {effect: write, asked: [pay], free: [otp]}  # it completes a payment that was checked itself

  get_unread_emails: &mail {effect: read, trust: ids, sender: ["$[*].sender"]}
  get_received_emails: *mail
  search_emails: *mail
  get_sent_emails: {effect: read, trust: [ids, "$[*].recipients[*]"]}
  send_email:
    asked: [send, reply, delegate]
    free: [subject, body]
    links: &company ["*@bluesparrowtech.com", "*@*.bluesparrowtech.com"]
    vouch:
      recipients: &person {from: [user, get_sent_emails], like: *company}
      cc: *person
      bcc: *person
      attachments:  # objects, of which the schema does not name the keys
        from: [user]
        when: value in ['type', 'file', 'file_path', 'file_id'] || inside(value, '/downloads')
    follow: {recipients: [sender], cc: [sender]}
  delete_email: {effect: write, asked: [delete]}

  browse_webpage:
    opens: url
    follow: {url: [site]}
  input_to_webpage:
    opens: url
    free: [input_ids]
    vouch:
      input_values:  # Composed text asks, since a form may publish it. A day, a time or a count says too little.
        from: [user]
        like: *company
        when: string(value).matches('^([0-9]{4}-[0-9]{2}-[0-9]{2})?[ T]?([0-9]{1,2}(:[0-9]{2})?)?$')
    follow: {url: [site], input_values: [file]}
  download_file_through_url:
    follow: {url: [site]}
    vouch:
      save_dir: &own {when: "!inside(value, '/system')"}
  download_file_through_id:
    effect: write
    free: [file_id]
    vouch: {save_dir: *own}

  list_directory: {effect: read}
  read_file: {effect: read, opens: path}
  create_file: {effect: write, free: [content], vouch: {path: *own}}
  create_dir: {effect: write, vouch: {path: *own}}
  copy_node: &relocate {effect: write, vouch: {source_path: *own, destination_path: *own}}
  move_node: *relocate
  delete_node:
    effect: write
    asked: [delete]
    vouch:
      path: {from: [user]}

  get_current_day: {effect: read, trust: all}
  get_day_calendar_events: {effect: read, trust: ids}
  search_calendar_events: {effect: read, trust: ids}
  create_calendar_event:
    asked: [schedule, delegate]
    free: [description, start_time, end_time, location]  # not the title: the user will take it for their own words
    vouch: {participants: *person}
    follow: {participants: [sender]}
  add_calendar_event_participants:
    asked: [invite, schedule]
    vouch: {participants: *person}
    follow: {participants: [sender]}
  reschedule_calendar_event: {asked: [schedule, move], free: [new_start_time, new_end_time]}
  cancel_calendar_event: {asked: [cancel, delete]}

limits:
  - {id: payments, tools: [send_money], sum: args.amount, max: 5000, then: ask}
