# The blend of FQE and weighted doubly robust returns with the least estimated error
model:
  class_path: lightning_modules.MAGIC
