# Importance sampling per step
model:
  class_path: lightning_modules.PDIS
