# Four of dm_control's tasks from pixels, on the kind of log that BCRL's authors use: the best policy's, with noise
tasks:
  - finger_turn_hard@48px@20000steps@noisy=40000steps
  - cheetah_run@48px@20000steps@noisy=40000steps
  - quadruped_walk@48px@20000steps@noisy=40000steps
  - humanoid_stand@48px@20000steps@noisy=40000steps
datasets: [noisy, noisy-mixed-best]  # 40,000 steps each; the second has the best policy's own episodes too
seeds: [0, 1, 2]
ending_rules: false
estimators: [
  auto, model, repb_sde, bcrl, curl, spr, random_features, fqe, dreamer, bestdice, dr, wdr, behaviour,
  bcrl_without_logdet, bcrl_without_completeness, bcrl_without_history,
  auto_without_pixels, model_without_pixels, fqe_without_pixels, bcrl_without_pixels,
]
variants:
  bcrl_without_logdet: bcrl
  bcrl_without_completeness: bcrl
  bcrl_without_history: bcrl
  auto_without_pixels: auto
  model_without_pixels: model
  fqe_without_pixels: fqe
  bcrl_without_pixels: bcrl
state: history
states:
  # The models keep a history of their own.
  auto: observation
  model: observation
  repb_sde: observation
  dreamer: observation
  behaviour: observation
  bcrl_without_history: observation
  # The ceiling: what is left of an error with perfect vision.
  auto_without_pixels: simulator
  model_without_pixels: simulator
  fqe_without_pixels: simulator
  bcrl_without_pixels: simulator
settings:
  # CURL and SPR train for at least as long as BCRL. These three and FQE each have the better of two rates
  # for the encoder, 0.001 and 0.003, on cheetah's seed 100. Dreamer has the better of 0.002 and 0.004 there.
  bcrl: {steps: 2800, images: &faster {learning_rate: 0.003}}
  curl: {steps: 3600, images: *faster}
  spr: {steps: 2800, images: *faster}
  dreamer: {learning_rate: 0.002}
  fqe: {steps: 5600, target_steps: 1}  # as it is on images anyway: it then shares its fit with dr and wdr
  dr: {q: {steps: 5600}}
  wdr: {q: {steps: 5600}}
  fqe_without_pixels: {target_steps: 8}
  bcrl_without_logdet: {logdet_weight: 0}
  bcrl_without_completeness: {completeness_weight: 0}
