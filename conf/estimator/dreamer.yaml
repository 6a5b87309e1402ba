# Rollouts in a DreamerV2 world model
model:
  class_path: lightning_modules.Dreamer
