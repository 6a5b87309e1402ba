# Doubly robust
model:
  class_path: lightning_modules.DR
