# BestDICE: positive, normalised occupancy ratios
model:
  class_path: lightning_modules.BestDICE
