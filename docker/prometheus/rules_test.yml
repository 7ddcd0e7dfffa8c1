# promtool test rules docker/prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: the server's own alerts fire and resolve
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_judge_out_of_funds', values: 0x4 1x9 0x9 }
      - { series: 'reward_alert_active{alert="judge_rejected"}', values: 0x4 1x9 0x9 }
      - { series: 'reward_alert_active{alert="judge_unavailable"}', values: 0x4 1x9 0x9 }
      - { series: 'reward_alert_active{alert="judge_failing"}', values: 0x4 1x9 0x9 }
      - { series: 'reward_alert_active{alert="judge_balance_low"}', values: 0x4 1x9 0x9 }
      - { series: 'reward_alert_active{alert="requests_invalid"}', values: 0x4 1x9 0x9 }
      - { series: 'reward_alert_active{alert="cache_unavailable"}', values: 0x4 1x9 0x9 }
      - { series: 'reward_alert_active{alert="journal_failing"}', values: 0x4 1x9 0x9 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="JudgeOutOfFunds"}', value: 1 }
          - { labels: '{alertname="JudgeRejected"}', value: 1 }
          - { labels: '{alertname="JudgeUnavailable"}', value: 1 }
          - { labels: '{alertname="JudgeFailing"}', value: 1 }
          - { labels: '{alertname="JudgeBalanceLow"}', value: 1 }
          - { labels: '{alertname="RequestsInvalid"}', value: 1 }
          - { labels: '{alertname="CacheUnavailable"}', value: 1 }
          - { labels: '{alertname="JournalFailing"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: a server that stops answering
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x4 0x9 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="RewardServerDown"}', value: 1 }

  - name: a server that is gone from DNS
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x4 stale }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="RewardServerDown"}', value: 1 }

  - name: slow rewards
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_batch_seconds_bucket{le="60"}', values: 0+1x60 60x60 }
      - { series: 'reward_batch_seconds_bucket{le="120"}', values: 0+1x121 }
      - { series: 'reward_batch_seconds_bucket{le="+Inf"}', values: 0+1x121 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="RewardsSlow"}', value: 1 }

  - name: from 3.6 to 5.9 bullets against 3.5 focuses is learning
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_answers_total{lane="main",task="task1",format="ok"}', values: 0+100x181 }
      - { series: 'reward_terms_total{lane="main",task="task1",term="n_gt"}', values: 0+350x181 }
      - { series: 'reward_terms_total{lane="main",task="task1",term="n_pairs"}', values: 0+360x60 22190+590x120 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 180m
        exp_samples: []

  - name: from 5 to 17 bullets
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_answers_total{lane="main",task="task1",format="ok"}', values: 0+100x181 }
      - { series: 'reward_terms_total{lane="main",task="task1",term="n_gt"}', values: 0+350x181 }
      - { series: 'reward_terms_total{lane="main",task="task1",term="n_pairs"}', values: 0+500x60 31700+1700x120 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 120m
        exp_samples:
          - { labels: '{alertname="BulletSpam"}', value: 1 }

  - name: closing tags get lost
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_answers_total{lane="main",task="task1",format="ok"}', values: 0+100x181 }
      - { series: 'reward_answers_total{lane="main",task="task1",format="no_result_close"}', values: 0+2x60 160+40x120 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 120m
        exp_samples:
          - { labels: '{alertname="FormatCollapse"}', value: 1 }

  - name: doubles from 2% to 16%
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_terms_total{lane="main",task="task1",term="n_pairs"}', values: 0+400x181 }
      - { series: 'reward_terms_total{lane="main",task="task1",term="n_doubles"}', values: 0+8x60 544+64x120 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 120m
        exp_samples:
          - { labels: '{alertname="DoublingRise"}', value: 1 }

  - name: umbrellas from 1% to 5%
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_terms_total{lane="main",task="task1",term="n_pairs"}', values: 0+400x181 }
      - { series: 'reward_terms_total{lane="main",task="task1",term="n_umbrellas"}', values: 0+4x60 260+20x120 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 120m
        exp_samples:
          - { labels: '{alertname="UmbrellaRise"}', value: 1 }

  - name: plans from 1,700 to 2,000 tokens
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_answers_total{lane="main",task="task2",format="ok"}', values: 0+1x181 }
      - { series: 'reward_terms_total{lane="main",task="task2",term="token_count"}', values: 0+1700x60 104000+2000x120 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 120m
        exp_samples:
          - { labels: '{alertname="PlanLengthRise"}', value: 1 }

  - name: groups go flat
    interval: 1m
    input_series:
      - { series: 'up{job="reward-server"}', values: 1x200 }
      - { series: 'reward_groups_total{lane="main",flat="true"}', values: 0+5x60 340+40x120 }
      - { series: 'reward_groups_total{lane="main",flat="false"}', values: 0+59x60 3564+24x120 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 120m
        exp_samples:
          - { labels: '{alertname="FlatGroups"}', value: 1 }
