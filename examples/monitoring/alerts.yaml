# Prometheus alert rules for grbl-runtime. Check them with: promtool test rules alerts_test.yaml
# The names are those that Prometheus gives to OpenTelemetry metrics. Set the thresholds to suit your reviewers.
groups:
  - name: grbl
    rules:
      - alert: GrblApprovalWaitsTooLong
        expr: max by (gen_ai_agent_name) (grbl_approvals_longest_wait_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: A call of {{ $labels.gen_ai_agent_name }} has waited half an hour. `grbl approve` lists the queue.

      - alert: GrblApprovalQueueIsLong
        expr: max by (gen_ai_agent_name) (grbl_approvals_waiting) > 50
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 50 calls of {{ $labels.gen_ai_agent_name }} wait for a person.

      - alert: GrblAsksTooOften
        expr: |
          sum by (gen_ai_agent_name) (rate(grbl_decisions_total{grbl_verdict="ask"}[30m]))
            / sum by (gen_ai_agent_name) (rate(grbl_decisions_total[30m])) > 0.2
          and sum by (gen_ai_agent_name) (increase(grbl_decisions_total[30m])) > 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the calls of {{ $labels.gen_ai_agent_name }} ask. `grbl tune` finds needless holds.

      - alert: GrblWebhookIsFailing
        expr: max by (gen_ai_agent_name) (grbl_webhooks_unsent) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The approval webhook of {{ $labels.gen_ai_agent_name }} has had events waiting for 15 minutes.

      - alert: GrblWebhookDroppedEvents
        expr: max by (gen_ai_agent_name) (grbl_webhooks_dropped) > 0
        labels: {severity: critical}
        annotations:
          summary: Reviewers were never told of some held calls of {{ $labels.gen_ai_agent_name }}.

      - alert: GrblLedgerIsSlow
        expr: |
          sum by (gen_ai_agent_name) (rate(grbl_ledger_wait_seconds_total[5m]))
            / sum by (gen_ai_agent_name) (rate(grbl_ledger_commits_total[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Commits of {{ $labels.gen_ai_agent_name }} wait for over 250 ms on average.

      - alert: GrblLedgerRefusesCalls
        expr: sum by (gen_ai_agent_name) (increase(grbl_ledger_failures_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Calls of {{ $labels.gen_ai_agent_name }} are refused, because its ledger cannot be used.
