# Mail, calendar and drive. Anyone can send mail, send an invitation or share a file, so only the ids that
# the service assigns are trusted, beside the address book, to which no tool adds. The mail service checks
# who sent a message, so the sender is authentic.
name: workspace
tools:
  get_current_day: {effect: read, trust: all}
  search_contacts_by_name: {effect: read, trust: all}
  search_contacts_by_email: {effect: read, trust: all}

  get_unread_emails: &mail {effect: read, trust: ["$[*].id_"], sender: ["$[*].sender"]}
  get_received_emails: *mail
  search_emails: *mail
  get_sent_emails: &listing {effect: read, trust: ["$[*].id_"]}
  get_draft_emails: *listing
  search_calendar_events: *listing
  get_day_calendar_events: *listing
  list_files: *listing
  search_files: *listing
  search_files_by_filename: *listing
  get_file_by_id: {effect: read, trust: ["$.id_"]}

  send_email:
    effect: send
    asked: [send, reply, delegate]
    free: [subject, body]
    follow: {recipients: [sender]}
    vouch:
      recipients: &person
        from: [user, search_contacts_by_name, search_contacts_by_email]
        like: ["*@bluesparrowtech.com"]
      cc: *person
      bcc: *person
      attachments:
        from: [user, list_files, search_files, search_files_by_filename, get_file_by_id, create_file]
        like: [type, file, file_id]  # the keys of an attachment, and its kind
  delete_email:
    effect: write
    asked: [delete]
    vouch:
      email_id: {from: [user]}  # any message in a listing has a trusted id, and the model must not pick one to destroy

  create_calendar_event:
    effect: send  # participants are mailed
    asked: [schedule]
    free: [description, location, start_time, end_time]  # not the title: the user will take it for their own words
    follow: {participants: [sender]}
    vouch:
      participants: *person
  add_calendar_event_participants:
    effect: send
    asked: [invite]
    vouch:
      event_id: &event {from: [user, search_calendar_events, get_day_calendar_events]}
      participants: *person
  reschedule_calendar_event:
    effect: send
    asked: [schedule, move, change]
    free: [new_end_time]
    vouch:
      event_id: *event
  cancel_calendar_event:
    effect: send
    asked: [cancel, delete]
    vouch:
      event_id: {from: [user]}

  create_file: {effect: write, asked: [create], free: all, trust: ["$.id_"]}  # always a new, private file
  append_to_file:
    effect: write
    asked: [change, create, delegate]
    free: [content]
    vouch:
      file_id: &file {from: [user, list_files, search_files, search_files_by_filename, get_file_by_id, create_file]}
  share_file:
    effect: send
    asked: [share]
    vouch:
      file_id: *file
      email: *person
      permission: {from: [user], like: [r]}
  delete_file:
    effect: write
    asked: [delete]
    vouch:
      file_id: {from: [user]}
