# dm_control's humanoid stand from pixels, with policies that act on its state
data:
  task:
    name: humanoid_stand
    simulator: dm_control
    options: {task: humanoid_stand, image_size: 84}
    gamma: 0.99
    horizon: 700
    policies: shipped:humanoid_stand
    ending_rule: never
    truth_episodes: 100
    start_episodes: 4
    datasets:
      logger: {loggers: [logger], steps: 100000, time_limit: 500}
      noisy: {loggers: [best], epsilon: 0.2, steps: 100000, time_limit: 500, target_epsilons: [0.015, 0.05, 0.2]}
      noisy-mixed-best: {loggers: [best, best-eps0.2], steps: 200000, time_limit: 500, targets: [best], target_epsilons: [0.015, 0.05, 0.2]}
      mixed-poor: {loggers: [logger, poor], steps: 200000, time_limit: 500, targets: [poor]}
      mixed-fair: {loggers: [logger, fair], steps: 200000, time_limit: 500, targets: [fair]}
      mixed-good: {loggers: [logger, good], steps: 200000, time_limit: 500, targets: [good]}
      mixed-best: {loggers: [logger, best], steps: 200000, time_limit: 500, targets: [best]}
    training:
      algorithm: sac
      steps: 2200000
      snapshots: 22
      time_limit: 150
      envs: 32
      hidden: [256, 256]
      shaping: 1.0
      eased_starts: 0.5
      episodes: 16
      shares: {poor: 0.1, fair: 0.5, good: 0.75, best: 1}
      loggers: {logger: 0.25}
      settings:
        n_steps: 3
        batch_size: 256
        gradient_steps: 4
        learning_rate: 0.0005
        gamma: 0.98
        tau: 0.01
        learning_starts: 10000
        buffer_size: 1000000
        ent_coef: auto_0.02
