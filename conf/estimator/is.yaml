# Importance sampling of whole episodes
model:
  class_path: lightning_modules.IS
