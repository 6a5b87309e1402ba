# A task from an environment and policies of one's own. Paths start from the working folder.
data:
  task:
    name: machine
    simulator: machine.py:Machine-v0       # the file or module that registers it, and its id
    options: {repair_cost: 0.5}            # for gymnasium.make
    gamma: 0.9
    horizon: 70                            # true values sum this many steps
    truth_episodes: 1000
    policies: machine_policies.py:POLICIES
    datasets:
      noisy: {loggers: [timely], epsilon: 0.3, episodes: 500, time_limit: 40}
