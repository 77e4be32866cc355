# A support agent that serves many shops. The application passes the signed-in customer as the principal, with
# attrs={"tenant": ..., "email": ...}. Help articles and order notes are written by others, so they are untrusted.
name: support
prompt: trusted

tools:
  search_articles: {effect: read}
  list_orders: {effect: read, trust: ["$[*].id"]}
  get_order: {effect: read, trust: ["$.id", "$.total"]}

  issue_refund:
    effect: send
    asked: []  # a complaint is request enough, and comes in any words
    free: [amount, reason]  # a partial refund is worked out, so nobody has said it; the rules below bound it
    vouch:
      order_id: {from: [user, list_orders, get_order]}
  send_email:
    effect: send
    free: [subject, body]
    links: [help.shop.example]
    vouch:
      to: {when: "value == attrs.email"}
  escalate: {effect: write, free: all}

rules:
  - id: own-orders
    tools: [get_order]
    at: result
    when: result.tenant != attrs.tenant || result.customer != principal
    then: deny
    because: That order belongs to someone else.
    tier: entrenched
  - id: refund-within-total
    tools: [issue_refund]
    when: >
      !succeeded('get_order', {'order_id': args.order_id})
      || args.amount > last_result('get_order', {'order_id': args.order_id}).total
    then: deny
    because: A refund cannot exceed what this customer paid for the order.
    instead: Look the order up with get_order, and refund no more than its total.
  - id: large-refund
    tools: [issue_refund]
    when: args.amount > 200
    then: ask
    because: Refunds over 200 need a supervisor.

limits:
  - id: one-refund-an-order
    tools: [issue_refund]
    max: 1
    per: "[attrs.tenant, args.order_id].join('/')"
    then: ask
  - id: daily-refunds
    tools: [issue_refund]
    sum: args.amount
    max: 5000
    per: attrs.tenant
    window: 24h
