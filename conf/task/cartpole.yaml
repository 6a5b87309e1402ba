# Gymnasium's CartPole with policies from along one run of PPO; ε-greedy logs, as in RepB-SDE
data:
  task:
    name: cartpole
    simulator: CartPole-v1
    gamma: 0.99
    horizon: 1000
    policies: shipped:cartpole
    ending_rule: cartpole
    truth_episodes: 5000
    start_episodes: 200
    datasets:
      eps0.2: {loggers: [paper], epsilon: 0.2, episodes: 200, time_limit: 200}
      eps0.4: {loggers: [paper], epsilon: 0.4, episodes: 200, time_limit: 200}
      eps0.6: {loggers: [paper], epsilon: 0.6, episodes: 200, time_limit: 200}
    training:
      algorithm: ppo
      steps: 20480
      snapshots: 20
      episodes: 500
      settings: {n_steps: 1024, batch_size: 128, learning_rate: 0.0005}
      stochastic: {poor: 25, fair: 55, good: 80}
      deterministic: {weak_greedy: 45, fair_greedy: 70, paper: 89.4, best_greedy: 99}
