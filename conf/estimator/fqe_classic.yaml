# Fitted Q evaluation, as published
model:
  class_path: lightning_modules.ClassicFQE
