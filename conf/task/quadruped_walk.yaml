# dm_control's quadruped walk from pixels, with policies that act on its state
data:
  task:
    name: quadruped_walk
    simulator: dm_control
    options: {task: quadruped_walk, image_size: 84}
    gamma: 0.99
    horizon: 700
    policies: shipped:quadruped_walk
    ending_rule: never
    truth_episodes: 200
    start_episodes: 4
    datasets:
      logger: {loggers: [logger], steps: 100000, time_limit: 500}
      noisy: {loggers: [best], epsilon: 0.6, steps: 100000, time_limit: 500, target_epsilons: [0.2, 0.6, 1]}
      noisy-mixed-best: {loggers: [best, best-eps0.6], steps: 200000, time_limit: 500, targets: [best], target_epsilons: [0.2, 0.6, 1]}
      mixed-poor: {loggers: [logger, poor], steps: 200000, time_limit: 500, targets: [poor]}
      mixed-fair: {loggers: [logger, fair], steps: 200000, time_limit: 500, targets: [fair]}
      mixed-good: {loggers: [logger, good], steps: 200000, time_limit: 500, targets: [good]}
      mixed-best: {loggers: [logger, best], steps: 200000, time_limit: 500, targets: [best]}
    training:
      algorithm: ppo
      steps: 3604480
      snapshots: 55
      time_limit: 100
      envs: 32
      hidden: [128, 128]
      episodes: 24
      shares: {poor: 0.1, fair: 0.5, good: 0.75, best: 1}
      loggers: {logger: 0.25}
      settings:
        n_steps: 128
        batch_size: 512
        n_epochs: 5
        learning_rate: 0.0006
        gamma: 0.97
        gae_lambda: 0.9
