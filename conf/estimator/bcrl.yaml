# Bellman-complete features, then LSPE
model:
  class_path: lightning_modules.BCRL
