# dm_control's finger turn_hard from pixels, with policies that act on its state
data:
  task:
    name: finger_turn_hard
    simulator: dm_control
    options: {task: finger_turn_hard, image_size: 84}
    gamma: 0.99
    horizon: 700
    policies: shipped:finger_turn_hard
    ending_rule: never
    truth_episodes: 1000
    start_episodes: 8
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
      steps: 9830400
      snapshots: 50
      time_limit: 150
      envs: 128
      hidden: [128, 128]
      shaping: 1.0
      episodes: 64
      shares: {poor: 0.1, fair: 0.5, good: 0.75, best: 1}
      loggers: {logger: 0.25}
      settings:
        n_steps: 64
        batch_size: 1024
        n_epochs: 5
        learning_rate: [[0, 0.0007], [4521984, 0.0003]]
        gamma: 0.98
        gae_lambda: 0.9
        ent_coef: 0.003
