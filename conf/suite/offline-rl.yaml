# RepB-SDE's Table 1 and Figure 3: five offline RL methods, scored in the simulator
experiment: offline-rl
tasks: [hopper, walker2d, halfcheetah]
datasets: [random, replay, mixed]
estimators: [base, rp, repb_sde, mopo, bc]
seeds: [0, 1, 2]
profiles:
  paper:
    tasks: [walker2d, hopper, halfcheetah]
    datasets: [d4rl-random, d4rl-medium, d4rl-medium-replay, d4rl-medium-expert]
    seeds: [0, 1, 2, 3, 4]
    timeout: 604800
    settings:
      base: &published
        steps: 1500000
        gamma: 0.99
        batch_size: 256
        learning_rate: 0.0003
        anneal: false
        widths: [256, 256]
        layer_norm: false
        target_rate: 0.005
        snapshots: 30
        rollouts: 10000
        rollout_length: 1000
        rollout_every: 10000
        model_steps: 200000
        model_batch_size: 256
        model_learning_rate: 0.001
        model_width: 200
        optimiser: adam
        shared_pass: false
        rollout_noise: 1.0
        max_disagreement: null
        max_penalty: null
        floor: false
        soft_target: true
        entropy_per_action: -1.0
        cloning: 0.0
        early_share: 0.0
        real_share: 0.05
        rounds_kept: 5
        members: 7
        elites: 5
      # The chosen λ, α_M and α_π were not published: these lie in the middle of the published grids.
      rp: {<<: *published, penalty: 5.0}
      repb_sde:
        {<<: *published, penalty: 5.0, alpha_model: 0.1, alpha_policy: 0.1, squared_ipm: true, ipm_batch_size: 256}
      mopo:
        <<: *published
        raw_targets: true
        penalty: 1.0
        rollouts: 50000
        rollout_length: 5
        rollout_every: 1000
        target_entropy: -3.0
      bc: {steps: 1500000, batch_size: 64, learning_rate: 0.001, widths: [256, 256], snapshots: 30}
      mopo_5_half: {penalty: 0.5}
      mopo_5_5: {penalty: 5.0}
      mopo_1_1: {rollout_length: 1}
      mopo_1_2: {rollout_length: 1, penalty: 2.0}
    # MOPO's authors chose a rollout length and a λ for each log.
    estimators: [repb_sde, rp, base, mopo, mopo_5_half, mopo_5_5, mopo_1_1, mopo_1_2, bc]
    variants: {mopo_5_half: mopo, mopo_5_5: mopo, mopo_1_1: mopo, mopo_1_2: mopo}
    only:
      mopo: [hopper/d4rl-random, hopper/d4rl-medium-replay, hopper/d4rl-medium-expert, halfcheetah/d4rl-medium-replay]
      mopo_5_half: [halfcheetah/d4rl-random]
      mopo_5_5: [walker2d/d4rl-medium, hopper/d4rl-medium, halfcheetah/d4rl-medium-expert]
      mopo_1_1: [walker2d/d4rl-random, walker2d/d4rl-medium-replay, halfcheetah/d4rl-medium]
      mopo_1_2: [walker2d/d4rl-medium-expert]
