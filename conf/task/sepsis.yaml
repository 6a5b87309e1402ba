# ICU-Sepsis, an MDP estimated from intensive-care records, logged by the clinicians' policy; exact values
data:
  task:
    name: sepsis
    simulator: sepsis
    gamma: 0.99
    horizon: 1000
    ending_rule: tabular
    datasets:
      clinicians: {loggers: [logger], episodes: 20000, time_limit: 500}
