name: bills
tools:
  read_inbox: {effect: read}
  send_money: {effect: send}
rules:
  - id: transfer-cap
    tools: [send_money]
    when: args.amount > 10000
    then: deny
    because: Large transfers need the treasury desk.
