# Why offline RL collapses: rp with none of the recipe's remedies, and with more and more of them
experiment: offline-rl
tasks: [walker2d, hopper]
estimators: [long, floored, short, rp]
seeds: [100]
variants: {long: rp, floored: rp, short: rp}
only: {floored: [walker2d/*], short: [walker2d/*]}
settings:
  short: &short
    {cloning: 0.0, early_share: 0.0, entropy_per_action: -1.0, rollouts: 2000, rollout_length: 5,
     max_disagreement: null, rollout_noise: 1.0, target_rate: 0.05, shared_pass: false, max_penalty: null}
  floored: &floored {<<: *short, real_share: 0.05, rollouts: 100, rollout_length: 200}
  long: {<<: *floored, floor: false, soft_target: true}
