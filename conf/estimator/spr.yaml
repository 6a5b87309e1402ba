# Self-predictive features, then LSPE
model:
  class_path: lightning_modules.SPR
