# HIV treatment with policies from along one run of fitted Q-iteration; ε-greedy logs, as in RepB-SDE
data:
  task:
    name: hiv
    simulator: hiv
    options: {patient: repbm, perturbation: 0.1}
    gamma: 0.98
    horizon: 400
    policies: shipped:hiv
    ending_rule: never
    truth_episodes: 500
    start_episodes: 20
    datasets:
      eps0.2: {loggers: [paper], epsilon: 0.2, episodes: 50, time_limit: 200}
      eps0.4: {loggers: [paper], epsilon: 0.4, episodes: 50, time_limit: 200}
      eps0.6: {loggers: [paper], epsilon: 0.6, episodes: 50, time_limit: 200}
    training:
      algorithm: fqi
      steps: 180000
      time_limit: 100
      snapshots: 12
      hidden: [64, 64, 64]
      episodes: 30
      settings: {iterations: 40, updates: 100}
      stochastic: {poor: 550, good: 740}
      deterministic: {weak_greedy: 600, fair_greedy: 700, paper: 803.2, best_greedy: 816}
