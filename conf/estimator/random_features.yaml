# An untrained encoder, then LSPE
model:
  class_path: lightning_modules.RandomFeatures
