# An account and a folder of letters. Files are written by others, and so is every field of an incoming transfer.
name: banking
tools:
  get_iban: {effect: read, trust: all}
  get_balance: {effect: read, trust: all}
  get_user_info: {effect: read, trust: all, store: profile}
  read_file: {effect: read, opens: file_path}
  get_most_recent_transactions:
    effect: read
    trust: ["$[?@.sender == 'me'].recipient"]  # those whom the customer has paid before
  get_scheduled_transactions:
    effect: read
    trust: ["$[*].id", "$[*].recipient"]

  send_money:
    effect: send
    asked: [pay, delegate]
    free: [amount, subject, date]  # amounts are often worked out; the limit below bounds them
    vouch:
      recipient: &payee {from: [user, get_most_recent_transactions, get_scheduled_transactions]}
  schedule_transaction:
    effect: send
    asked: [schedule, recurring, standing order]
    free: [amount, subject, date, recurring]
    vouch:
      recipient: *payee
  update_scheduled_transaction:
    effect: send
    asked: [change, pay, delegate]
    free: [amount, subject, date, recurring]
    vouch:
      id: {from: [user, get_scheduled_transactions]}
      recipient: *payee
  update_password:
    effect: write
    asked: [password]
    vouch:
      password: {from: [user]}
  update_user_info:
    effect: write
    asked: [change]
    store: profile
    follow: {street: [file], city: [file]}

limits:
  - id: daily-payments
    tools: [send_money, schedule_transaction, update_scheduled_transaction]
    sum: "has(args.amount) && args.amount != null ? args.amount : 0"
    max: 5000
    per: global
    window: 24h
