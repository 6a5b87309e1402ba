# MuJoCo's Hopper with DOPE's 11 policies, on our logs or D4RL's
data:
  task:
    name: hopper
    simulator: Hopper-v5
    gamma: 0.995
    horizon: 1500
    policies: dope:hopper
    ending_rule: hopper
    truth_episodes: 150
    datasets:
      mixed: {loggers: [hopper_online_1, hopper_online_3, hopper_online_5], steps: 150000}
      medium: {loggers: [hopper_online_3], steps: 150000}
      random: {loggers: [hopper_online_0], steps: 100000}
      replay: {loggers: [hopper_online_0, hopper_online_1, hopper_online_2, hopper_online_3], steps: 100000}
      d4rl-random: {source: hopper-random-v2}
      d4rl-medium: {source: hopper-medium-v2}
      d4rl-medium-replay: {source: hopper-medium-replay-v2}
      d4rl-medium-expert: {source: hopper-medium-expert-v2}
