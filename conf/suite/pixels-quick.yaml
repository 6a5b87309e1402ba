# BCRL's experiments in small, on cartpole_swingup from pixels
tasks: [cartpole_swingup]
datasets: [logger, mixed-best]
later_mse: true
estimators:
  - bcrl
  - fqe
  - curl
  - spr
  - random_features
  - dreamer
  - bestdice
  - wdr
  - behaviour
  - bcrl_without_logdet
  - bcrl_without_completeness
variants:
  bcrl_without_logdet: bcrl
  bcrl_without_completeness: bcrl
only:
  dreamer: &unmixed ["*/logger"]
  bestdice: *unmixed
  wdr: *unmixed
  behaviour: *unmixed
  bcrl_without_logdet: *unmixed
  bcrl_without_completeness: *unmixed
settings:
  bcrl_without_logdet: {logdet_weight: 0}
  bcrl_without_completeness: {completeness_weight: 0}
