# Weighted doubly robust
model:
  class_path: lightning_modules.WDR
