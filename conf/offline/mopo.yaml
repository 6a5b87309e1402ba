# MOPO: SAC on short rollouts, with rewards less the largest predicted deviation
model:
  class_path: lightning_modules.offline.mopo.MOPO
  init_args: {raw_targets: false, penalty: 0.5, rollouts: 500, rollout_length: 25}
