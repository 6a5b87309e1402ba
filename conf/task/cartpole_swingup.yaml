# dm_control's cartpole swingup from pixels, with policies that act on those pixels
data:
  task:
    name: cartpole_swingup
    simulator: dm_control
    options: {task: cartpole_swingup, image_size: 32, pixel_policies: true}
    gamma: 0.99
    horizon: 700
    policies: shipped:cartpole_swingup
    ending_rule: never
    truth_episodes: 24
    start_episodes: 2
    datasets:
      logger: {loggers: [logger], steps: 10000, time_limit: 500}
      mixed-poor: {loggers: [logger, poor], steps: 20000, time_limit: 500, targets: [poor]}
      mixed-fair: {loggers: [logger, fair], steps: 20000, time_limit: 500, targets: [fair]}
      mixed-good: {loggers: [logger, good], steps: 20000, time_limit: 500, targets: [good]}
      mixed-best: {loggers: [logger, best], steps: 20000, time_limit: 500, targets: [best]}
    training:
      algorithm: ppo
      steps: 458752
      snapshots: 7
      time_limit: 250
      envs: 64
      hidden: [64, 64]
      shaping: 1.0
      episodes: 10
      shares: {poor: 0.1, fair: 0.5, good: 0.75, best: 1}
      loggers: {logger: 0.25}
      settings:
        n_steps: 64
        batch_size: 512
        n_epochs: 5
        learning_rate: 0.001
