# Base: SAC in a likelihood ensemble, with no penalty
model:
  class_path: lightning_modules.offline.sac.PenalisedSAC
  init_args: {penalty: 0.0}
