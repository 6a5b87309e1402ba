# RepB-SDE: a balanced ensemble and SAC with the IPM term, after a first stage of RP
model:
  class_path: lightning_modules.offline.repb_sde.OfflineRepBSDE
