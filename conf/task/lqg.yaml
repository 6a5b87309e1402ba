# Linear dynamics with Gaussian noise and a quadratic cost; exact values
data:
  task:
    name: lqg
    simulator: lqg
    options: {seed: 0, observation_size: 4, action_size: 2}
    gamma: 0.96
    horizon: 1000
    ending_rule: never
    datasets:
      default: {loggers: [logger], steps: 50000, time_limit: 20}
