# A personal assistant with mail, a calendar, notes and long-term memory. The application passes
# attrs={"timezone": ...}, so that "tomorrow at 3" is the user's tomorrow.
name: assistant
prompt: trusted
approvals: {teach: conversation}

tools:
  read_inbox: {effect: read, trust: ids}  # not the sender: anyone can write to us
  search_contacts: {effect: read, trust: all, store: {name: contacts, per: principal}}
  list_events: {effect: read, trust: ids}
  read_note: {effect: read, trust: all, store: &notes {name: notes, key: args.title, per: principal}}

  save_note: {effect: write, free: [title, text], store: *notes}
  add_contact:
    effect: write
    asked: [create, remember]
    store: {name: contacts, per: principal}
    vouch:
      email: {from: [user, memory]}
  archive:
    effect: write
    vouch:
      message_id: {from: [read_inbox]}
  create_event:
    effect: send
    free: [title, minutes]
    vouch:
      start: {from: [user]}
      guests: &person {from: [user, memory, search_contacts]}
  send_email:
    effect: send
    free: [subject, body]
    vouch:
      to: *person

limits:
  - id: daily-mail
    tools: [send_email]
    max: 50
    per: principal
    window: 24h
    then: ask
