rule_files: [rules.yaml]
tests:
  - name: one failure in 50 calls pages
    interval: 1m
    input_series:
      - {series: 'godel_http_requests_total{route="r", code="200"}', values: 0+980x70}
      - {series: 'godel_http_requests_total{route="r", code="503"}', values: 0+20x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: GodelErrorBudgetBurnsFast
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "Calls fail so often that the month's error budget lasts two days."}
  - name: one in 2,000 is within the objective, and callers' mistakes do not count
    interval: 1m
    input_series:
      - {series: 'godel_http_requests_total{route="r", code="200"}', values: 0+1000x70}
      - {series: 'godel_http_requests_total{route="r", code="404"}', values: 0+999x70}
      - {series: 'godel_http_requests_total{route="r", code="503"}', values: 0+1x70}
      - {series: 'godel_spawns_total{backend="b", outcome="ran"}', values: 0+10x70}
      - {series: 'godel_spawns_total{backend="b", outcome="refused"}', values: 0+10x70}
    alert_rule_test:
      - {eval_time: 65m, alertname: GodelErrorBudgetBurnsFast}
      - {eval_time: 65m, alertname: GodelErrorBudgetBurns}
      - {eval_time: 65m, alertname: GodelSpawnsFail}
  - name: a dead scheduler and a dead audit service
    interval: 1m
    input_series:
      - {series: 'godel_service_up{service="scheduler", cell="main"}', values: 1 0x15}
      - {series: 'godel_service_up{service="scheduler", cell="east"}', values: 1x16}
      - {series: 'godel_service_up{service="audit"}', values: 1 0x15}
      - {series: 'godel_service_up{service="billing"}', values: 1x16}
      - {series: godel_requests_oldest_seconds, values: 0+60x16}
      - {series: godel_audit_unsealed_seconds, values: 0+60x16}
    alert_rule_test:
      - eval_time: 3m
        alertname: GodelSchedulerMissing
        exp_alerts:
          - exp_labels: {severity: page, cell: main}
            exp_annotations: {summary: "No scheduler of the cell main answers."}
      - eval_time: 3m
        alertname: GodelRequestsWait
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "Requests wait for their answers for longer than callers do."}
      - eval_time: 7m
        alertname: GodelServiceMissing
        exp_alerts:
          - exp_labels: {severity: ticket, service: audit}
            exp_annotations: {summary: "No audit service answers."}
      - eval_time: 12m
        alertname: GodelLogUnsealed
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "The log's new entries do not reach the archive."}
  - name: a full disk pages
    interval: 1m
    input_series:
      - {series: godel_log_up, values: 1 0x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GodelLogDown
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "The log cannot be read, or its disk is full."}
  - name: an idle log is not an unsealed one, and one gateway that is cut off finds no service missing
    interval: 1m
    input_series:
      - {series: godel_audit_seal_age_seconds, values: 0+60x30}
      - {series: godel_audit_unsealed_seconds, values: 0x30}
      - {series: 'godel_service_up{service="audit", instance="a"}', values: 1x30}
      - {series: 'godel_service_up{service="audit", instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 30m, alertname: GodelLogUnsealed}
      - {eval_time: 30m, alertname: GodelServiceMissing}
