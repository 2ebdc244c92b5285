# Prometheus rules for the mask service. docs/operations.md describes the metrics.
groups:
  - name: maskwire
    rules:
      - alert: MaskwireAbsent
        expr: absent(maskwire_streams)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No replica reports metrics. Workers without a fallback are failing.}
      - alert: MaskwireFaults
        expr: sum by (job) (increase(maskwire_refusals_total{kind="FAULT"}[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: The service met a fault of its own. Its log has a `fault` line for each.}
      - alert: MaskwireOverloaded
        expr: sum by (job) (rate(maskwire_refusals_total{kind="OVERLOADED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Replicas are turning calls away. Add more.}
      - alert: MaskwireSlowSteps
        expr: histogram_quantile(0.99, sum by (job, model, le) (rate(maskwire_model_step_seconds_bucket[5m]))) > 0.025
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "One step in 100 takes over 25 ms for the model {{ $labels.model }}."}
      - alert: MaskwireRedisFailing
        expr: sum by (job, fault) (rate(maskwire_redis_faults_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Redis keeps failing ({{ $labels.fault }}), so each replica compiles for itself."}
      - alert: MaskwireCompileWorkersRestarting
        expr: sum by (job) (increase(maskwire_compile_worker_restarts_total[15m])) > 10
        labels: {severity: warning}
        annotations: {summary: Compile workers keep being replaced. Look for guides that pass the time or memory limit.}
