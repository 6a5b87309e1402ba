# Weighted importance sampling per step
model:
  class_path: lightning_modules.WPDIS
