groups:
  - name: colorfast
    rules:
      # The two shares need some traffic behind them, or one odd image would page somebody.
      - alert: ColorfastAttackUnderWay
        expr: |
          sum by (model) (rate(colorfast_answer_flags_total{flag="suspicious"}[5m]))
            / sum by (model) (rate(colorfast_answers_with_flags_total[5m])) > 0.1
          and sum by (model) (increase(colorfast_answers_with_flags_total[5m])) >= 50
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Over 10% of the images sent to {{ $labels.model }} are suspicious.

      - alert: ColorfastDrift
        expr: |
          sum by (model) (rate(colorfast_answer_flags_total{flag="unfamiliar"}[30m]))
            / sum by (model) (rate(colorfast_answers_with_flags_total[30m])) > 0.2
          and sum by (model) (increase(colorfast_answers_with_flags_total[30m])) >= 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of the images sent to {{ $labels.model }} are far from every reference.

      - alert: ColorfastSaturated
        expr: |
          sum by (instance) (rate(colorfast_requests_total{status=~"429|503"}[5m]))
            / sum by (instance) (rate(colorfast_requests_total{route!~"/metrics|/v2/health/.*"}[5m])) > 0.05
          or histogram_quantile(0.9, sum by (instance, le) (rate(colorfast_queue_wait_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is refusing requests or queueing them for over a second."

      - alert: ColorfastRedisDown
        expr: min by (instance) (colorfast_redis_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so registered operators are not shared."

      - alert: ColorfastReloadFailed
        expr: sum by (instance) (increase(colorfast_reloads_total{result="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a new bundle or keys file and kept the old one."

      # A target with the label `optional` may have been left out on purpose, so it counts only if it was lately up.
      - alert: ColorfastDown
        expr: |
          up{job="colorfast",optional=""} == 0
          or up{job="colorfast"} == 0 and max_over_time(up{job="colorfast"}[30m]) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
