# Fitted Q evaluation, tuned
model:
  class_path: lightning_modules.FQE
