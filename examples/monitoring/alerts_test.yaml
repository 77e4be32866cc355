# Every alert fires for a troubled agent, and none for a healthy one.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'grbl_approvals_longest_wait_seconds{gen_ai_agent_name="troubled"}', values: 0+60x40}
      - {series: 'grbl_approvals_waiting{gen_ai_agent_name="troubled"}', values: 60x40}
      - {series: 'grbl_decisions_total{gen_ai_agent_name="troubled", grbl_verdict="ask"}', values: 0+5x40}
      - {series: 'grbl_decisions_total{gen_ai_agent_name="troubled", grbl_verdict="allow"}', values: 0+5x40}
      - {series: 'grbl_webhooks_unsent{gen_ai_agent_name="troubled"}', values: 2x40}
      - {series: 'grbl_webhooks_dropped{gen_ai_agent_name="troubled"}', values: 1x40}
      - {series: 'grbl_ledger_wait_seconds_total{gen_ai_agent_name="troubled"}', values: 0+10x40}
      - {series: 'grbl_ledger_commits_total{gen_ai_agent_name="troubled"}', values: 0+20x40}
      - {series: 'grbl_ledger_failures_total{gen_ai_agent_name="troubled"}', values: 0+1x40}
      - {series: 'grbl_approvals_longest_wait_seconds{gen_ai_agent_name="healthy"}', values: 60x40}
      - {series: 'grbl_approvals_waiting{gen_ai_agent_name="healthy"}', values: 3x40}
      - {series: 'grbl_decisions_total{gen_ai_agent_name="healthy", grbl_verdict="ask"}', values: 0+1x40}
      - {series: 'grbl_decisions_total{gen_ai_agent_name="healthy", grbl_verdict="allow"}', values: 0+20x40}
      - {series: 'grbl_webhooks_unsent{gen_ai_agent_name="healthy"}', values: 0x38 1 1}
      - {series: 'grbl_webhooks_dropped{gen_ai_agent_name="healthy"}', values: 0x40}
      - {series: 'grbl_ledger_wait_seconds_total{gen_ai_agent_name="healthy"}', values: 0+0.1x40}
      - {series: 'grbl_ledger_commits_total{gen_ai_agent_name="healthy"}', values: 0+40x40}
      - {series: 'grbl_ledger_failures_total{gen_ai_agent_name="healthy"}', values: 3x40}
    promql_expr_test:
      - expr: count by (gen_ai_agent_name) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{gen_ai_agent_name="troubled"}', value: 7}]
