# Rollouts in a model fitted by maximum likelihood
model:
  class_path: lightning_modules.Model
