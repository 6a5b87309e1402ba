# MuJoCo's HalfCheetah with DOPE's 11 policies, on our logs or D4RL's
data:
  task:
    name: halfcheetah
    simulator: HalfCheetah-v5
    gamma: 0.995
    horizon: 1500
    policies: dope:halfcheetah
    ending_rule: never
    truth_episodes: 150
    datasets:
      mixed: {loggers: [halfcheetah_online_1, halfcheetah_online_3, halfcheetah_online_5], steps: 150000}
      medium: {loggers: [halfcheetah_online_3], steps: 150000}
      random: {loggers: [halfcheetah_online_0], steps: 100000}
      replay: {loggers: [halfcheetah_online_0, halfcheetah_online_1, halfcheetah_online_2, halfcheetah_online_3], steps: 100000}
      d4rl-random: {source: halfcheetah-random-v2}
      d4rl-medium: {source: halfcheetah-medium-v2}
      d4rl-medium-replay: {source: halfcheetah-medium-replay-v2}
      d4rl-medium-expert: {source: halfcheetah-medium-expert-v2}
