# RepBM: the model, balanced step by step
model:
  class_path: lightning_modules.RepBM
