# From pixels in minutes: a log that covers its policies, and BCRL's experiments in small on one that does not
tasks: [cheetah_run_small, cartpole_swingup@5000steps]
datasets: [noisy, logger, mixed-best]
later_mse: true
ending_rules: false
estimators:
  - auto
  - bcrl
  - dreamer
  - fqe
  - bestdice
  - curl
  - spr
  - random_features
  - wdr
  - behaviour
  - bcrl_without_logdet
  - bcrl_without_completeness
variants:
  bcrl_without_logdet: bcrl
  bcrl_without_completeness: bcrl
only:
  auto: &both ["*/noisy", "*/logger"]
  behaviour: *both
  curl: &uncovered ["*/logger", "*/mixed-*"]
  spr: *uncovered
  random_features: *uncovered
  dreamer: &unmixed ["*/logger"]
  fqe: *unmixed
  bestdice: *unmixed
  wdr: *unmixed
  bcrl_without_logdet: *unmixed
  bcrl_without_completeness: *unmixed
settings:
  fqe: {target_steps: 1}  # as it is on images anyway: it then shares its fit with wdr
  # CURL and SPR train for at least as long as BCRL, and each for as many steps on either log.
  bcrl: {steps: 1400}
  curl: {steps: 2200}
  spr: {steps: 1550}
  dreamer: {rollouts: 60}
  bcrl_without_logdet: {logdet_weight: 0}
  bcrl_without_completeness: {completeness_weight: 0}
