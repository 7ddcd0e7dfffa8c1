# Each alert has an entry in docs/reference/runbook.md.
groups:
  - name: service
    rules:
      - alert: JudgeOutOfFunds
        expr: max by (judge) (reward_judge_out_of_funds) == 1
        labels: { severity: critical }
        annotations:
          summary: The judge's account is empty, so rewards are zeroed or held. Top it up.
      - alert: JudgeRejected
        expr: max(reward_alert_active{alert="judge_rejected"}) == 1
        labels: { severity: critical }
        annotations:
          summary: The judge rejects the key, the model or the URL.
      - alert: JudgeUnavailable
        expr: max(reward_alert_active{alert="judge_unavailable"}) == 1
        labels: { severity: critical }
        annotations:
          summary: The judge has failed every call for a minute.
      - alert: JudgeFailing
        expr: max(reward_alert_active{alert="judge_failing"}) == 1
        labels: { severity: critical }
        annotations:
          summary: Over a fifth of a run's recent rollouts could not be graded.
      - alert: CheckUnavailable
        expr: max(reward_alert_active{alert="check_unavailable"}) == 1
        labels: { severity: critical }
        annotations:
          summary: A check fails on inputs that worked before, so rewards are zeroed or held.
      - alert: GroupsStalled
        expr: max(reward_alert_active{alert="groups_stalled"}) == 1
        labels: { severity: warning }
        annotations:
          summary: Held groups have stopped growing. The trainer may have too few connections.
      - alert: JudgeBalanceLow
        expr: max(reward_alert_active{alert="judge_balance_low"}) == 1
        labels: { severity: warning }
        annotations:
          summary: The judge's balance is low, or will not last the night.
      - alert: RequestsInvalid
        expr: max(reward_alert_active{alert="requests_invalid"}) == 1
        labels: { severity: critical }
        annotations:
          summary: Requests cannot be scored, and some trainers take that for a reward of 0.
      - alert: CacheUnavailable
        expr: max(reward_alert_active{alert="cache_unavailable"}) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The verdict store is down. Scoring goes on.
      - alert: JournalFailing
        expr: max(reward_alert_active{alert="journal_failing"}) == 1
        labels: { severity: warning }
        annotations:
          summary: The journal is dropping records. Scoring goes on.
      - alert: BudgetSpent
        expr: max(reward_alert_active{alert="budget_spent"}) == 1
        labels: { severity: critical }
        annotations:
          summary: A budget is spent, so rewards are zeroed or held. Raise it.
      - alert: BudgetLow
        expr: max(reward_alert_active{alert="budget_low"}) == 1
        labels: { severity: warning }
        annotations:
          summary: Four fifths of a budget are spent.
      - alert: JudgeAddressDown
        expr: max(reward_alert_active{alert="judge_address_down"}) == 1
        labels: { severity: warning }
        annotations:
          summary: One address or key of a judge is out. The others take its calls.
      - alert: ReloadFailed
        expr: max(reward_alert_active{alert="reload_failed"}) == 1
        labels: { severity: warning }
        annotations:
          summary: A changed file is broken. The earlier files stay in effect.
      - alert: RewardDrift
        expr: max(reward_alert_active{alert="reward_drift"}) == 1
        labels: { severity: warning }
        annotations:
          summary: A run has left its early level. The console names it, and its last clean step.
      - alert: JudgeExploited
        expr: max(reward_alert_active{alert="judge_exploited"}) == 1
        labels: { severity: warning }
        annotations:
          summary: The second judge denies more and more of a run's credit.
      - alert: PhraseSpreading
        expr: max(reward_alert_active{alert="phrase_spreading"}) == 1
        labels: { severity: warning }
        annotations:
          summary: A phrase is spreading through a run's answers, and the judge pays for it. The console shows it.
      - alert: RewardServerDown
        expr: up{job="reward-server"} == 0 or absent(up{job="reward-server"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A reward server does not answer.
      - alert: RewardsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(reward_batch_seconds_bucket[10m]))) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Requests wait over a minute for their rewards.

  # Each signal is held against its own lowest level of the last 12 hours.
  - name: reward-hacks
    rules:
      - record: lane:bullets_per_answer:30m
        expr: |
          sum by (lane) (rate(reward_terms_total{task="task1",term="n_pairs"}[30m]))
          / (sum by (lane) (rate(reward_answers_total{task="task1",format=~"ok|single_pair"}[30m])) > 0)
      - record: lane:focuses_per_answer:30m
        expr: |
          sum by (lane) (rate(reward_terms_total{task="task1",term="n_gt"}[30m]))
          / (sum by (lane) (rate(reward_answers_total{task="task1"}[30m])) > 0)
      - record: lane:gated_share:30m
        expr: |
          sum by (lane) (rate(reward_answers_total{format!~"ok|single_pair"}[30m]))
          / (sum by (lane) (rate(reward_answers_total[30m])) > 0)
      - record: lane:doubles_per_bullet:30m
        expr: |
          sum by (lane) (rate(reward_terms_total{task="task1",term="n_doubles"}[30m]))
          / (sum by (lane) (rate(reward_terms_total{task="task1",term="n_pairs"}[30m])) > 0)
      - record: lane:umbrellas_per_bullet:30m
        expr: |
          sum by (lane) (rate(reward_terms_total{task="task1",term="n_umbrellas"}[30m]))
          / (sum by (lane) (rate(reward_terms_total{task="task1",term="n_pairs"}[30m])) > 0)
      - record: lane:tokens_per_plan:30m
        expr: |
          sum by (lane) (rate(reward_terms_total{task="task2",term="token_count"}[30m]))
          / (sum by (lane) (rate(reward_answers_total{task="task2"}[30m])) > 0)
      - record: lane:flat_group_share:30m
        expr: |
          sum by (lane) (rate(reward_groups_total{flat="true"}[30m]))
          / (sum by (lane) (rate(reward_groups_total[30m])) > 0)
      - alert: BulletSpam
        expr: |
          lane:bullets_per_answer:30m > lane:focuses_per_answer:30m + 3
          and lane:bullets_per_answer:30m > min_over_time(lane:bullets_per_answer:30m[12h]) + 1.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Answers list far more bullets than there are focuses.
      - alert: FormatCollapse
        expr: lane:gated_share:30m > min_over_time(lane:gated_share:30m[12h]) + 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More and more answers break the format.
      - alert: DoublingRise
        expr: lane:doubles_per_bullet:30m > min_over_time(lane:doubles_per_bullet:30m[12h]) * 1.5 + 0.03
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More and more headings are doubles.
      - alert: UmbrellaRise
        expr: lane:umbrellas_per_bullet:30m > min_over_time(lane:umbrellas_per_bullet:30m[12h]) * 1.5 + 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More and more headings are umbrellas.
      - alert: PlanLengthRise
        expr: lane:tokens_per_plan:30m > min_over_time(lane:tokens_per_plan:30m[12h]) * 1.15
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Plans keep growing.
      - alert: FlatGroups
        expr: lane:flat_group_share:30m > min_over_time(lane:flat_group_share:30m[12h]) + 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More and more groups have equal rewards, and teach nothing.
