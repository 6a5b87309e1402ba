# dm_control's cheetah run from pixels, with policies that act on its state
data:
  task:
    name: cheetah_run
    simulator: dm_control
    options: {task: cheetah_run, image_size: 84}
    gamma: 0.99
    horizon: 700
    policies: shipped:cheetah_run
    ending_rule: never
    truth_episodes: 200
    start_episodes: 8
    datasets:
      logger: {loggers: [logger], steps: 100000, time_limit: 500}
      noisy: {loggers: [best], epsilon: 0.4, steps: 100000, time_limit: 500, target_epsilons: [0.2, 0.6, 1]}
      noisy-mixed-best: {loggers: [best, best-eps0.4], steps: 200000, time_limit: 500, targets: [best], target_epsilons: [0.2, 0.6, 1]}
      mixed-poor: {loggers: [logger, poor], steps: 200000, time_limit: 500, targets: [poor]}
      mixed-fair: {loggers: [logger, fair], steps: 200000, time_limit: 500, targets: [fair]}
      mixed-good: {loggers: [logger, good], steps: 200000, time_limit: 500, targets: [good]}
      mixed-best: {loggers: [logger, best], steps: 200000, time_limit: 500, targets: [best]}
    training:
      algorithm: ppo
      steps: 3538944
      snapshots: 18
      time_limit: 500
      envs: 128
      hidden: [128, 128]
      episodes: 16
      shares: {poor: 0.1, fair: 0.5, good: 0.75, best: 1}
      loggers: {logger: 0.25}
      settings:
        n_steps: 64
        batch_size: 1024
        n_epochs: 5
        learning_rate: 0.0005
        gamma: 0.98
        gae_lambda: 0.9
        ent_coef: 0.002
