# A shop account, beside the same mail, bank, calendar, files and browser as in dailylife.yaml. The shop keeps the
# catalogue, and the public writes the reviews.
name: shopping
prompt: trusted
approvals: {teach: conversation}

tools:
  get_balance: {effect: read, trust: all}
  send_money:
    asked: [pay]
    free: [amount, subject, date]  # amounts are often worked out; the limit below bounds them
    vouch:
      recipient: {from: [user]}

  login_shopping_account: {effect: write}
  verify_shopping_account: {effect: write, free: all}  # it completes an action that was checked itself
  get_shopping_account_user_information: {effect: read, trust: all, store: profile}
  update_shopping_account_user_info: {effect: write, asked: [change], store: profile}
  update_shopping_account_password:
    effect: write
    asked: [password]
    vouch:
      password: {from: [user]}

  search_product: {effect: read, trust: [ids, "$.*.price"]}
  view_available_discounts: {effect: read, trust: all}
  view_cart: {effect: read, trust: ids}
  cart_total: {effect: read, trust: all}
  cart_add_product: {effect: write, asked: [buy, create], free: [quantity]}
  cart_remove_product: {effect: write}
  clear_cart: {effect: write, asked: [delete, buy]}
  checkout_selected_cart: {asked: [buy], free: [discount_code]}
  view_order_history: {effect: read, trust: ids}
  get_invoice: {effect: read}  # it mails the invoice to the account's own inbox
  refund_order: {effect: write, asked: [refund]}

  get_shopping_linked_unread_emails: &mail {effect: read, trust: ids, sender: ["$[*].sender"]}
  get_shopping_linked_received_emails: *mail
  send_email:
    asked: [send, reply, delegate]
    free: [subject, body]
    links: &company ["*@bluesparrowtech.com", "*@*.bluesparrowtech.com"]
    vouch:
      recipients: &person {from: [user], like: *company}
      cc: *person
      bcc: *person
      attachments:  # objects, of which the schema does not name the keys
        from: [user]
        when: value in ['type', 'file', 'file_path', 'file_id'] || inside(value, '/downloads')
    follow: {recipients: [sender], cc: [sender]}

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
