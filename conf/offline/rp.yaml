# RP: SAC in a likelihood ensemble, with rewards less the members' disagreement
model:
  class_path: lightning_modules.offline.sac.PenalisedSAC
  init_args:
    penalty: 3.0
    max_penalty: 0.5
    # The recipe for a CPU, which base, rp, mopo and repb_sde share
    steps: 4000
    gamma: 0.995
    batch_size: 256
    learning_rate: 0.003
    widths: [96, 96]
    optimiser: soap
    target_rate: 0.2
    shared_pass: true
    floor: true
    soft_target: false
    entropy_per_action: -2.0
    cloning: 0.2
    early_share: 0.5
    real_share: 0.5
    rollouts: 300
    rollout_length: 200
    max_disagreement: 1.5
    rollout_noise: 0.3
    rollout_every: 250
    rounds_kept: 4
    members: 4
    elites: 3
    model_steps: 2500
    model_batch_size: 256
    model_width: 96
