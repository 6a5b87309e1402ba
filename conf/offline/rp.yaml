# RP: SAC in a likelihood ensemble, with rewards less the members' disagreement
model:
  class_path: lightning_modules.offline.sac.PenalisedSAC
