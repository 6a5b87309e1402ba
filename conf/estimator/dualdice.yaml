# DualDICE: occupancy ratios from a saddle point
model:
  class_path: lightning_modules.DualDICE
