# cheetah_run's noisy log in small, which takes under a minute to draw
data:
  task:
    name: cheetah_run_small
    simulator: dm_control
    options: {task: cheetah_run, image_size: 32}
    gamma: 0.99
    horizon: 700
    policies: shipped:cheetah_run
    ending_rule: never
    truth_episodes: 200
    start_episodes: 8
    datasets:
      noisy: {loggers: [best], epsilon: 0.4, steps: 20000, time_limit: 500, target_epsilons: [0.2, 0.6, 1]}
