# Gymnasium's Pendulum with policies from along one run of SAC
data:
  task:
    name: pendulum
    simulator: Pendulum-v1
    gamma: 0.98
    horizon: 500
    policies: shipped:pendulum
    ending_rule: never
    truth_episodes: 10000
    start_episodes: 30
    datasets:
      mixed: {loggers: [poor, fair, good], steps: 60000, time_limit: 200}
    training:
      algorithm: sac
      steps: 7000
      time_limit: 200
      snapshots: 14
      hidden: [64, 64]
      episodes: 300
      settings: {learning_rate: 0.003, batch_size: 128, tau: 0.02}
      stochastic: {poor: -290, weak: -240, fair: -200, good: -150}
      deterministic: {fair_steady: -180, best_steady: 0}  # 0 is out of reach: the best is taken
