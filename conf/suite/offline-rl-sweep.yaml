# RepB-SDE's Figure 4: the effect of α_M and α_π over several seeds, beside the other methods
experiment: offline-rl
tasks: [pendulum]
estimators: [repb_sde, rp, base, mopo, bc, model_mid, model_high, policy_off, policy_high]
seeds: [0, 1, 2]
variants: {model_mid: repb_sde, model_high: repb_sde, policy_off: repb_sde, policy_high: repb_sde}
profiles:
  cpu:
    settings:
      repb_sde: &small {steps: 2000, model_steps: 1500, model_width: 32, model_learning_rate: 0.02}
      rp: *small
      base: *small
      mopo: *small
      bc: {steps: 5000}
      model_mid: {alpha_model: 0.1}
      model_high: {alpha_model: 1.0}
      policy_off: {alpha_policy: 0.0}
      policy_high: {alpha_policy: 100.0}
  paper:
    tasks: [walker2d]
    datasets: [d4rl-medium]
    seeds: [0, 1, 2, 3, 4]
    timeout: 604800
    estimators: [rp,
      m0.01_p0, m0.01_p0.01, m0.01_p0.1, m0.01_p1, m0.01_p10,
      m0.1_p0, m0.1_p0.01, m0.1_p0.1, m0.1_p1, m0.1_p10,
      m1_p0, m1_p0.01, m1_p0.1, m1_p1, m1_p10]
    variants: {
      m0.01_p0: repb_sde, m0.01_p0.01: repb_sde, m0.01_p0.1: repb_sde, m0.01_p1: repb_sde, m0.01_p10: repb_sde,
      m0.1_p0: repb_sde, m0.1_p0.01: repb_sde, m0.1_p0.1: repb_sde, m0.1_p1: repb_sde, m0.1_p10: repb_sde,
      m1_p0: repb_sde, m1_p0.01: repb_sde, m1_p0.1: repb_sde, m1_p1: repb_sde, m1_p10: repb_sde}
    settings:
      rp: &published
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
        penalty: 5.0
      repb_sde: {<<: *published, squared_ipm: true, ipm_batch_size: 256}
      m0.01_p0: {alpha_model: 0.01, alpha_policy: 0.0}
      m0.01_p0.01: {alpha_model: 0.01, alpha_policy: 0.01}
      m0.01_p0.1: {alpha_model: 0.01, alpha_policy: 0.1}
      m0.01_p1: {alpha_model: 0.01, alpha_policy: 1.0}
      m0.01_p10: {alpha_model: 0.01, alpha_policy: 10.0}
      m0.1_p0: {alpha_model: 0.1, alpha_policy: 0.0}
      m0.1_p0.01: {alpha_model: 0.1, alpha_policy: 0.01}
      m0.1_p0.1: {alpha_model: 0.1, alpha_policy: 0.1}
      m0.1_p1: {alpha_model: 0.1, alpha_policy: 1.0}
      m0.1_p10: {alpha_model: 0.1, alpha_policy: 10.0}
      m1_p0: {alpha_model: 1.0, alpha_policy: 0.0}
      m1_p0.01: {alpha_model: 1.0, alpha_policy: 0.01}
      m1_p0.1: {alpha_model: 1.0, alpha_policy: 0.1}
      m1_p1: {alpha_model: 1.0, alpha_policy: 1.0}
      m1_p10: {alpha_model: 1.0, alpha_policy: 10.0}
