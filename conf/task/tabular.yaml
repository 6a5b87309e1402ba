# A random MDP with 20 states, 4 actions and endings; exact values
data:
  task:
    name: tabular
    simulator: tabular
    options: {seed: 0, states: 20, actions: 4, one_hot: false}
    gamma: 0.95
    horizon: 1000
    ending_rule: tabular
    datasets:
      default: {loggers: [logger], steps: 50000, time_limit: 15}
