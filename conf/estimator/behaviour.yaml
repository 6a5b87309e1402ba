# The log's own return, for every policy: the floor
model:
  class_path: lightning_modules.Behaviour
