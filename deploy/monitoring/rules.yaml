# The objective: over 30 days, 99.9% of calls get no server error, and 99.9% of sound spawns run.
groups:
  - name: godel-ratios
    rules:
      - record: godel:call_errors:ratio_rate5m
        expr: (sum(rate(godel_http_requests_total{code=~"5.."}[5m])) or vector(0)) / sum(rate(godel_http_requests_total[5m]))
      - record: godel:call_errors:ratio_rate30m
        expr: (sum(rate(godel_http_requests_total{code=~"5.."}[30m])) or vector(0)) / sum(rate(godel_http_requests_total[30m]))
      - record: godel:call_errors:ratio_rate1h
        expr: (sum(rate(godel_http_requests_total{code=~"5.."}[1h])) or vector(0)) / sum(rate(godel_http_requests_total[1h]))
      - record: godel:call_errors:ratio_rate6h
        expr: (sum(rate(godel_http_requests_total{code=~"5.."}[6h])) or vector(0)) / sum(rate(godel_http_requests_total[6h]))
      - record: godel:spawn_errors:ratio_rate5m
        expr: (sum(rate(godel_spawns_total{outcome="failed"}[5m])) or vector(0)) / sum(rate(godel_spawns_total{outcome!="refused"}[5m]))
      - record: godel:spawn_errors:ratio_rate1h
        expr: (sum(rate(godel_spawns_total{outcome="failed"}[1h])) or vector(0)) / sum(rate(godel_spawns_total{outcome!="refused"}[1h]))
  - name: godel-alerts
    rules:
      - alert: GodelErrorBudgetBurnsFast
        expr: godel:call_errors:ratio_rate1h > 14.4 * 0.001 and godel:call_errors:ratio_rate5m > 14.4 * 0.001
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Calls fail so often that the month's error budget lasts two days."}
      - alert: GodelErrorBudgetBurns
        expr: godel:call_errors:ratio_rate6h > 6 * 0.001 and godel:call_errors:ratio_rate30m > 6 * 0.001
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Calls fail so often that the month's error budget lasts five days."}
      - alert: GodelSpawnsFail
        expr: godel:spawn_errors:ratio_rate1h > 14.4 * 0.001 and godel:spawn_errors:ratio_rate5m > 14.4 * 0.001
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Sandboxes fail to start, and not for their requests' fault."}
      - alert: GodelGatewayMissing
        expr: absent(godel_consumer_lag{service="gateway"})
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No gateway reports that it can read the log."}
      - alert: GodelServiceMissing
        expr: max by (service) (godel_service_up{service!="scheduler"}) == 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "No {{ $labels.service }} service answers."}
      - alert: GodelSchedulerMissing
        expr: max by (cell) (godel_service_up{service="scheduler"}) == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No scheduler of the cell {{ $labels.cell }} answers."}
      - alert: GodelLogDown
        expr: max(godel_log_up) == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "The log cannot be read, or its disk is full."}
      - alert: GodelRequestsWait
        expr: max(godel_requests_oldest_seconds) > 30
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Requests wait for their answers for longer than callers do."}
      - alert: GodelLogUnsealed
        expr: min(godel_audit_unsealed_seconds) > 300
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The log's new entries do not reach the archive."}
      - alert: GodelServiceLags
        expr: max by (service) (godel_consumer_lag) > 5000
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.service }} service is far behind the log."}
      - alert: GodelNodeSilent
        expr: max by (node) (godel_node_up) == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Node {{ $labels.node }} sends no heartbeats."}
      - alert: GodelBreakerOpen
        expr: max by (backend) (godel_breakers_open{scope="all"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.backend }} backend keeps failing to start sandboxes."}
      - alert: GodelQueueStuck
        expr: max by (team) (godel_queue_oldest_seconds) > 1800
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "A sandbox of team {{ $labels.team }} has been queued for half an hour."}
      - alert: GodelPoolEmpty
        expr: godel_pool_ready == 0 and godel_pool_wanted > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Node {{ $labels.node }} cannot keep its warm pool filled."}
      - alert: GodelBudgetNearlySpent
        expr: max by (team) (godel_spend_dollars / godel_budget_dollars) > 0.8
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Team {{ $labels.team }} has spent over 80% of its budget."}
