# MuJoCo's Walker2d with DOPE's 11 policies, on our logs or D4RL's
data:
  task:
    name: walker2d
    simulator: Walker2d-v5
    gamma: 0.995
    horizon: 1500
    policies: dope:walker
    ending_rule: walker2d
    truth_episodes: 100
    datasets:
      mixed: {loggers: [walker_online_1, walker_online_3, walker_online_5], steps: 150000}
      medium: {loggers: [walker_online_3], steps: 150000}
      random: {loggers: [walker_online_0], steps: 100000}
      replay: {loggers: [walker_online_0, walker_online_1, walker_online_2, walker_online_3], steps: 100000}
      d4rl-random: {source: walker2d-random-v2}
      d4rl-medium: {source: walker2d-medium-v2}
      d4rl-medium-replay: {source: walker2d-medium-replay-v2}
      d4rl-medium-expert: {source: walker2d-medium-expert-v2}
