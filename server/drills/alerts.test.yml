# For `promtool test rules`: each alert at Prometheus's default of one scrape a minute.
rule_files: [../../deploy/alerts.yml]
# Off the beat of the scrapes, as in practice. Prometheus 2 would otherwise find two samples in `[1m]`.
evaluation_interval: 61s

tests:
  - name: a healthy edge, with a few errors and refusals
    interval: 1m
    input_series:
      - {series: 'up{job="chio"}', values: 1+0x12}
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="allow"}', values: 0+10x12}
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="incomplete"}', values: 0+0x12}
      - {series: 'chio_edge_tool_errors_total{job="chio", server="a"}', values: 0+5x12}
      - {series: 'chio_edge_refusals_total{job="chio", cause="token"}', values: 0+1x12}
      - {series: 'chio_edge_webhook_posts_total{job="chio", outcome="delivered"}', values: 0+1x12}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []

  - name: one call, which fails
    interval: 1m
    input_series:
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="allow"}', values: 0+0x10 1 1}
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="incomplete"}', values: 0+0x12}
      - {series: 'chio_edge_tool_errors_total{job="chio", server="a"}', values: 0+0x10 1 1}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []

  - name: states that last
    interval: 1m
    input_series:
      - {series: 'up{job="chio"}', values: 0+0x12}
      - {series: 'chio_edge_store_failing{job="chio"}', values: 1+0x12}
      - {series: 'chio_edge_plane_failing{job="chio"}', values: 1+0x12}
      - {series: 'chio_edge_server_failing{job="chio"}', values: 1+0x12}
      - {series: 'chio_edge_unconfirmed_receipts{job="chio"}', values: 1+0x12}
      - {series: 'chio_edge_reload_failing{job="chio"}', values: 1+0x12}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ChioEdgeDown"}', value: 1}
          - {labels: '{alertname="ChioStoreFailing"}', value: 1}
          - {labels: '{alertname="ChioPlaneFailing"}', value: 1}
          - {labels: '{alertname="ChioServerCannotStart"}', value: 1}
          - {labels: '{alertname="ChioReceiptsUnconfirmed"}', value: 1}
          - {labels: '{alertname="ChioReloadFailed"}', value: 1}

  - name: events
    interval: 1m
    input_series:
      - {series: 'chio_edge_child_deaths_total{job="chio", server="a"}', values: 0+1x12}
      - {series: 'chio_edge_tool_changes_total{job="chio", server="a"}', values: 0+0x10 1 1}
      - {series: 'chio_edge_webhook_posts_total{job="chio", outcome="failed"}', values: 0+0x10 1 1}
      - {series: 'chio_edge_spans_lost_total{job="chio"}', values: 0+0x10 1 1}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ChioChildCrashing"}', value: 1}
          - {labels: '{alertname="ChioToolChanged"}', value: 1}
          - {labels: '{alertname="ChioWebhookFailing"}', value: 1}
          - {labels: '{alertname="ChioSpansLost"}', value: 1}

  - name: refusals
    interval: 1m
    input_series:
      - {series: 'chio_edge_refusals_total{job="chio", cause="full"}', values: 0+15x12}
      - {series: 'chio_edge_refusals_total{job="chio", cause="token"}', values: 0+15x12}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ChioEdgeFull"}', value: 1}
          - {labels: '{alertname="ChioTokensRefused"}', value: 1}

  - name: one server whose calls all fail, beside a busy one
    interval: 1m
    input_series:
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="allow"}', values: 0+2x12}
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="incomplete"}', values: 0+0x12}
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="deny"}', values: 0+9x12}
      - {series: 'chio_edge_tool_errors_total{job="chio", server="a"}', values: 0+2x12}
      - {series: 'chio_edge_calls_total{job="chio", server="b", verdict="allow"}', values: 0+900x12}
      - {series: 'chio_edge_calls_total{job="chio", server="b", verdict="incomplete"}', values: 0+0x12}
      - {series: 'chio_edge_tool_errors_total{job="chio", server="b"}', values: 0+9x12}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ChioCallsFailing"}', value: 1}

  - name: a server whose calls all end in a JSON-RPC error, and one that mixes both kinds of error
    interval: 1m
    input_series:
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="allow"}', values: 0+0x12}
      - {series: 'chio_edge_calls_total{job="chio", server="a", verdict="incomplete"}', values: 0+2x12}
      - {series: 'chio_edge_tool_errors_total{job="chio", server="a"}', values: 0+0x12}
      - {series: 'chio_edge_calls_total{job="chio", server="b", verdict="allow"}', values: 0+2x12}
      - {series: 'chio_edge_calls_total{job="chio", server="b", verdict="incomplete"}', values: 0+2x12}
      - {series: 'chio_edge_tool_errors_total{job="chio", server="b"}', values: 0+2x12}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ChioCallsFailing"}', value: 2}
