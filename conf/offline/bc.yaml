# Behaviour cloning
model:
  class_path: lightning_modules.offline.cloning.BehaviourCloning
