# HalfCheetah with a log like D4RL's random one, from the untrained first of DOPE's policies
data:
  task:
    name: halfcheetah
    simulator: HalfCheetah-v5
    gamma: 0.995
    horizon: 1500
    policies: dope:halfcheetah
    ending_rule: never
    datasets:
      random: {loggers: [halfcheetah_online_0], steps: 100000}
