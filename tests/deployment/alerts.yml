# Cases for `promtool test rules`. Each has series that must alert beside ones that must not.
rule_files: [../../docker/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: attack
    interval: 1m
    input_series:
      - {series: 'colorfast_answers_with_flags_total{model="attacked"}', values: 0+100x30}
      - {series: 'colorfast_answers_total{model="attacked",defended="false"}', values: 0+1000x30}
      - {series: 'colorfast_answer_flags_total{model="attacked",flag="suspicious"}', values: 0x10 0+40x19}
      - {series: 'colorfast_answers_with_flags_total{model="calm"}', values: 0+100x30}
      - {series: 'colorfast_answer_flags_total{model="calm",flag="suspicious"}', values: 0+2x30}
      - {series: 'colorfast_answer_flags_total{model="calm",flag="certified"}', values: 0+90x30}
      - {series: 'colorfast_answers_with_flags_total{model="idle"}', values: 0+1x30}
      - {series: 'colorfast_answer_flags_total{model="idle",flag="suspicious"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: ColorfastAttackUnderWay}
      - eval_time: 18m
        alertname: ColorfastAttackUnderWay
        exp_alerts:
          - exp_labels: {model: attacked, severity: critical}
            exp_annotations: {summary: Over 10% of the images sent to attacked are suspicious.}

  - name: drift
    interval: 1m
    input_series:
      - {series: 'colorfast_answers_with_flags_total{model="drifted"}', values: 0+100x60}
      - {series: 'colorfast_answer_flags_total{model="drifted",flag="unfamiliar"}', values: 0+30x60}
      - {series: 'colorfast_answers_with_flags_total{model="calm"}', values: 0+100x60}
      - {series: 'colorfast_answer_flags_total{model="calm",flag="unfamiliar"}', values: 0+5x60}
    alert_rule_test:
      - {eval_time: 20m, alertname: ColorfastDrift}
      - eval_time: 40m
        alertname: ColorfastDrift
        exp_alerts:
          - exp_labels: {model: drifted, severity: warning}
            exp_annotations: {summary: Over 20% of the images sent to drifted are far from every reference.}

  - name: saturation
    interval: 1m
    input_series:
      - {series: 'colorfast_requests_total{instance="refusing",route="/classify",status="200"}', values: 0+100x20}
      - {series: 'colorfast_requests_total{instance="refusing",route="/classify",status="429"}', values: 0+20x20}
      - {series: 'colorfast_requests_total{instance="calm",route="/classify",status="400"}', values: 0+1000x20}
      - {series: 'colorfast_requests_total{instance="calm",route="/classify",status="429"}', values: 0+1x20}
      - {series: 'colorfast_queue_wait_seconds_bucket{instance="slow",le="1.0"}', values: 0+10x20}
      - {series: 'colorfast_queue_wait_seconds_bucket{instance="slow",le="2.5"}', values: 0+100x20}
      - {series: 'colorfast_queue_wait_seconds_bucket{instance="slow",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: ColorfastSaturated}
      - eval_time: 10m
        alertname: ColorfastSaturated
        exp_alerts:
          - exp_labels: {instance: refusing, severity: warning}
            exp_annotations: {summary: refusing is refusing requests or queueing them for over a second.}
          - exp_labels: {instance: slow, severity: warning}
            exp_annotations: {summary: slow is refusing requests or queueing them for over a second.}

  - name: faults
    interval: 1m
    input_series:
      - {series: 'colorfast_redis_up{instance="a"}', values: 1 1 0 0 0 0 1}
      - {series: 'colorfast_redis_up{instance="b"}', values: 1 1 1 1 1 0 1}
      - {series: 'up{job="colorfast",instance="a"}', values: 1 1 0 0 0 0 1}
      - {series: 'up{job="colorfast",instance="b"}', values: 1 1 1 1 1 0 1}
      - {series: 'colorfast_reloads_total{instance="a",result="failed"}', values: 0 0 1 1 1 1 1}
      - {series: 'colorfast_reloads_total{instance="b",result="ok"}', values: 0 0 1 1 1 1 1}
    alert_rule_test:
      - eval_time: 5m
        alertname: ColorfastRedisDown
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a cannot reach Redis, so registered operators are not shared."}
      - {eval_time: 6m, alertname: ColorfastRedisDown}
      - eval_time: 5m
        alertname: ColorfastDown
        exp_alerts:
          - exp_labels: {job: colorfast, instance: a, severity: critical}
            exp_annotations: {summary: a does not answer.}
      - eval_time: 5m
        alertname: ColorfastReloadFailed
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a refused a new bundle or keys file and kept the old one.}

  - name: a sidecar that is left out
    interval: 1m
    input_series:
      - {series: 'up{job="colorfast",instance="gateway"}', values: 0x60}
      - {series: 'up{job="colorfast",instance="never started",optional="true"}', values: 0x60}
      - {series: 'up{job="colorfast",instance="stopped",optional="true"}', values: 1x5 0x54}
    alert_rule_test:
      - eval_time: 10m
        alertname: ColorfastDown
        exp_alerts:
          - exp_labels: {job: colorfast, instance: gateway, severity: critical}
            exp_annotations: {summary: gateway does not answer.}
          - exp_labels: {job: colorfast, instance: stopped, optional: "true", severity: critical}
            exp_annotations: {summary: stopped does not answer.}
      - eval_time: 40m
        alertname: ColorfastDown
        exp_alerts:
          - exp_labels: {job: colorfast, instance: gateway, severity: critical}
            exp_annotations: {summary: gateway does not answer.}
