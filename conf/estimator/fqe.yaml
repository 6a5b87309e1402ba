# Fitted Q evaluation, tuned
model:
  class_path: lightning_modules.FQE
  init_args:
    target_steps: 8
