# Prometheus alert rules for an edge. `ci/alerts` makes each of them fire.
# No range is under five minutes: `rate` needs two samples, and by default Prometheus takes one a minute.
groups:
  - name: chio
    rules:
      - alert: ChioEdgeDown
        expr: up{job="chio"} == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics"
          description: The edge is not running, or the read token is wrong.

      - alert: ChioStoreFailing
        expr: chio_edge_store_failing == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "A store of {{ $labels.instance }} fails, so calls are denied"
          description: "`chio admin health` names the file and the cause, such as a full disk."

      - alert: ChioPlaneFailing
        expr: chio_edge_plane_failing == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The control plane fails {{ $labels.instance }}, so calls are denied"
          description: "`chio admin health` names the cause. Look at the planes and their database."

      - alert: ChioServerCannotStart
        expr: chio_edge_server_failing == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The server {{ $labels.server }} of {{ $labels.instance }} cannot start, or does not answer"
          description: "`chio admin health` names the cause."

      - alert: ChioChildCrashing
        expr: increase(chio_edge_child_deaths_total[10m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Children of {{ $labels.server }} on {{ $labels.instance }} keep dying"
          description: The edge logs each one's exit status and last lines as `child exited`.

      - alert: ChioCallsFailing
        # Nearly all, since a scrape may fall between the two counts of one call.
        expr: |
          (
            increase(chio_edge_tool_errors_total[10m])
              + ignoring (verdict) increase(chio_edge_calls_total{verdict="incomplete"}[10m])
            >= 5
          ) > 0.95 * sum without (verdict) (increase(chio_edge_calls_total{verdict=~"allow|incomplete"}[10m]))
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "The server {{ $labels.server }} of {{ $labels.instance }} answers its calls with errors"
          description: Its calls end in `isError`, a JSON-RPC error or a timeout. Its own key may have expired, or a service behind it may be down.

      - alert: ChioToolChanged
        expr: increase(chio_edge_tool_changes_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A tool of {{ $labels.server }} on {{ $labels.instance }} is new or has changed"
          description: "`chio admin tools` shows how. A pinned server withholds the tool until it is accepted."

      - alert: ChioReceiptsUnconfirmed
        expr: chio_edge_unconfirmed_receipts > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} receipts of {{ $labels.instance }} wait for their store or plane"
          description: They follow by themselves once it works. Keep the edge running, and keep its state folder.

      - alert: ChioReloadFailed
        expr: chio_edge_reload_failing == 1
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "The latest reload of {{ $labels.instance }} failed"
          description: "`chio admin health` names the file. Mend it and reload, or the next start will fail."

      - alert: ChioEdgeFull
        expr: rate(chio_edge_refusals_total{cause="full"}[5m]) > 0.1
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses requests for lack of room"
          description: Each 503 names its limit. `chio admin sessions` shows who holds the sessions.

      - alert: ChioTokensRefused
        expr: rate(chio_edge_refusals_total{cause=~"token|identity_provider"}[5m]) > 0.1
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing tokens ({{ $labels.cause }})"
          description: Someone guesses, a client's token is out of date, or the identity provider fails. See the log.

      - alert: ChioWebhookFailing
        expr: increase(chio_edge_webhook_posts_total{outcome=~"failed|dropped"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot tell its approval webhook of calls that wait"
          description: The log names the cause. `chio admin approvals` lists the calls.

      - alert: ChioSpansLost
        expr: increase(chio_edge_spans_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Spans of {{ $labels.instance }} do not reach the trace collector"
          description: The collector is down, refuses them or is too slow. Calls and receipts are not affected.
