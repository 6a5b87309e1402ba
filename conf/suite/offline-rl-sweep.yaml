# RepB-SDE's Figure 4: the effect of α_M and α_π over several seeds, beside the other methods
experiment: offline-rl
tasks: [pendulum]
estimators: [repb_sde, rp, base, mopo, bc, model_mid, model_high, policy_off, policy_high]
seeds: [0, 1, 2]
variants: {model_mid: repb_sde, model_high: repb_sde, policy_off: repb_sde, policy_high: repb_sde}
settings:
  repb_sde: &small {steps: 2000, model_width: 32, model_learning_rate: 0.02}
  rp: *small
  base: *small
  mopo: *small
  bc: {steps: 5000}
  model_mid: {alpha_model: 0.1}
  model_high: {alpha_model: 1.0}
  policy_off: {alpha_policy: 0.0}
  policy_high: {alpha_policy: 10.0}
