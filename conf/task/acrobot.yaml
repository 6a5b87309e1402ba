# Gymnasium's Acrobot with policies from along one run of PPO; ε-greedy logs, as in RepB-SDE
data:
  task:
    name: acrobot
    simulator: Acrobot-v1
    gamma: 0.99
    horizon: 1000
    policies: shipped:acrobot
    ending_rule: acrobot
    truth_episodes: 3000
    start_episodes: 100
    datasets:
      eps0.2: {loggers: [paper], epsilon: 0.2, episodes: 200, time_limit: 200}
      eps0.4: {loggers: [paper], epsilon: 0.4, episodes: 200, time_limit: 200}
      eps0.6: {loggers: [paper], epsilon: 0.6, episodes: 200, time_limit: 200}
    training:
      algorithm: ppo
      steps: 40960
      hidden: [64, 64]
      time_limit: 10000  # long enough for random play to reach the goal
      snapshots: 10
      episodes: 200
      settings: {n_steps: 2048, batch_size: 128, learning_rate: 0.001}
      stochastic: {poor: -92, fair: -75, good: -62}
      deterministic: {weak_greedy: -80, fair_greedy: -67, paper: -56.88}
