# A blend chosen from the log, with intervals and a level of trust
model:
  class_path: lightning_modules.Auto
