# RepB-SDE: the model, balanced over the discounted occupancy
model:
  class_path: lightning_modules.RepBSDE
  init_args: {alpha: null}
