# Four of dm_control's tasks from pixels, on a poor policy's log, with and without the targets' own episodes
tasks: [finger_turn_hard, cheetah_run, quadruped_walk, humanoid_stand]
datasets: [logger, mixed-best, mixed-good, mixed-fair, mixed-poor]
later_mse: true
ending_rules: false  # nothing ends, and a rule would make dreamer decode every frame
estimators:
  - auto
  - model
  - repb_sde
  - bcrl
  - curl
  - spr
  - random_features
  - fqe
  - dreamer
  - bestdice
  - dualdice
  - dr
  - wdr
  - behaviour
  - bcrl_without_logdet
  - bcrl_without_completeness
  - auto_without_pixels
  - model_without_pixels
  - fqe_without_pixels
  - bcrl_without_pixels
variants:
  bcrl_without_logdet: bcrl
  bcrl_without_completeness: bcrl
  auto_without_pixels: auto
  model_without_pixels: model
  fqe_without_pixels: fqe
  bcrl_without_pixels: bcrl
states:  # the ceiling: what is left of an error with perfect vision
  auto_without_pixels: simulator
  model_without_pixels: simulator
  fqe_without_pixels: simulator
  bcrl_without_pixels: simulator
only:
  auto: &unmixed ["*/noisy", "*/logger"]
  model: *unmixed
  repb_sde: *unmixed
  bcrl_without_logdet: *unmixed
  bcrl_without_completeness: *unmixed
  auto_without_pixels: *unmixed
  model_without_pixels: *unmixed
  fqe_without_pixels: *unmixed
  bcrl_without_pixels: *unmixed
settings:
  fqe: {target_steps: 1}  # as it is on images anyway: it then shares its fit with wdr
  fqe_without_pixels: {target_steps: 8}
  bcrl_without_logdet: {logdet_weight: 0}
  bcrl_without_completeness: {completeness_weight: 0}
profiles:
  cpu:
    tasks:
      - finger_turn_hard@48px@20000steps@noisy=40000steps
      - cheetah_run@48px@20000steps@noisy=40000steps
      - quadruped_walk@48px@20000steps@noisy=40000steps
      - humanoid_stand@48px@20000steps@noisy=40000steps
    only:
      dreamer: *unmixed
      bestdice: *unmixed
      dualdice: *unmixed
    settings:
      # CURL and SPR train for at least as long as BCRL, and each for as many steps on every log.
      bcrl: {steps: 2800}
      curl: {steps: 3600}
      spr: {steps: 2800}
      fqe: &q {steps: 5600}
      dr: {q: *q}
      wdr: {q: *q}
  # The numbers of steps are ours. Those of CURL and SPR, with their batch, give their encoders BCRL's work.
  paper:
    tasks:
      - finger_turn_hard@84px@100000steps
      - cheetah_run@84px@100000steps
      - quadruped_walk@84px@100000steps
      - humanoid_stand@84px@100000steps
    seeds: [0, 1, 2, 3, 4]
    settings:
      bcrl:
        steps: 5000
        learning_rate: 0.0003
        widths: [512, 512]
        activation: relu
        logdet_weight: 0.000001
        target_rate: null
        double_sampling: false
        shared_trunk: false
        stabilise: false
        images: {encoder: drqv2, size: 50, batch_size: 4096, learning_rate: 0.0003, shift: 0}
      curl:
        steps: 240000
        stabilise: false
        learning_rate: 0.001
        images: {encoder: drqv2, size: 50, batch_size: 512, learning_rate: 0.001}
      spr:
        steps: 120000
        stabilise: false
        learning_rate: 0.0001
        target_rate: 1
        images: {encoder: drqv2, size: 50, batch_size: 512, learning_rate: 0.0001}
      random_features:
        stabilise: false
        images: {encoder: drqv2, size: 50}
      fqe: &on_drqv2
        steps: 100000
        images: {encoder: drqv2, size: 50, batch_size: 256, learning_rate: 0.0001}
      dr: {q: *on_drqv2}
      wdr: {q: *on_drqv2}
      bestdice: *on_drqv2
      dualdice: *on_drqv2
      dreamer:
        steps: 100000
        learning_rate: 0.0003
        batch_size: 16
        length: 50
        channels: 48
        stride: 2
        width: 200
        latents: 32
        classes: 32
        head_widths: [400, 400, 400, 400]
        free_bits: 1
    task_settings:
      humanoid_stand:
        bcrl: &wide {images: {size: 100}}
        curl: *wide
        spr: *wide
        random_features: *wide
        fqe: *wide
        dr: {q: *wide}
        wdr: {q: *wide}
        bestdice: *wide
        dualdice: *wide
