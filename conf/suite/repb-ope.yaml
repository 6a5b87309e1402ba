# RepB-SDE's evaluation experiments: its Figures 1 and 2, and the effect of α
tasks: [cartpole, acrobot, hiv]
datasets: [eps0.2, eps0.6]
policies: [paper]
individual_mse: true
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
estimators:
  - model
  - repbm
  - repb_sde
  - fqe
  - dr
  - pdis
  - dualdice
  - repb_sde_alpha_0.001
  - repb_sde_alpha_0.01
  - repb_sde_alpha_0.1
  - repb_sde_alpha_1
  - repb_sde_alpha_10
variants:
  repb_sde_alpha_0.001: repb_sde
  repb_sde_alpha_0.01: repb_sde
  repb_sde_alpha_0.1: repb_sde
  repb_sde_alpha_1: repb_sde
  repb_sde_alpha_10: repb_sde
only:
  repb_sde_alpha_0.001: [cartpole/eps0.6]
  repb_sde_alpha_0.01: [cartpole/eps0.6]
  repb_sde_alpha_0.1: [cartpole/eps0.6]
  repb_sde_alpha_1: [cartpole/eps0.6]
  repb_sde_alpha_10: [cartpole/eps0.6]
task_settings:
  # The best α of the paper's grid by mean individual MSE, on eps0.4 with seeds 100 to 102.
  cartpole: {repbm: {alpha: 0.1}, repb_sde: {alpha: 0.1}}
  acrobot: {repbm: {alpha: 0.01}, repb_sde: {alpha: 1}}
  hiv: {repbm: {alpha: 10}, repb_sde: {alpha: 0.001}}
settings:
  # The three objectives share the paper's network and loss, and all their training.
  model: &model
    representation: state
    likelihood: squared
    optimiser: adam
    early_stopping: false
    linear_rewards: false
    width: 64
    batch_size: 128
    learning_rate: 0.01
    steps: 2000
    settling_steps: 500
    rollouts: 50
  repbm: *model
  repb_sde: *model
  dr: {q: &q {steps: 2000, target_rate: 0.4}}
  fqe: {<<: *q, target_steps: 1}
  dualdice: {steps: 1500}
  repb_sde_alpha_0.001: {alpha: 0.001}
  repb_sde_alpha_0.01: {alpha: 0.01}
  repb_sde_alpha_0.1: {alpha: 0.1}
  repb_sde_alpha_1: {alpha: 1}
  repb_sde_alpha_10: {alpha: 10}
profiles:
  cpu:
    task_settings:
      acrobot:  # without noise, a model does far worse there than a constant
        model: &noisy {likelihood: gaussian, optimiser: soap, settling_rate: 0.001, rollouts: 3000}
        repbm: {<<: *noisy, alpha: 0.001}
        repb_sde: {<<: *noisy, alpha: 0.01}
  # The paper gives no widths or numbers of steps: these are ours, at its learning rate.
  paper:
    datasets: [eps0.2, eps0.4, eps0.6]
    seeds: [  # 200 repeats; 100 to 199 are kept for choosing settings
      0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19,
      20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39,
      40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59,
      60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74, 75, 76, 77, 78, 79,
      80, 81, 82, 83, 84, 85, 86, 87, 88, 89, 90, 91, 92, 93, 94, 95, 96, 97, 98, 99,
      200, 201, 202, 203, 204, 205, 206, 207, 208, 209, 210, 211, 212, 213, 214, 215, 216, 217, 218, 219,
      220, 221, 222, 223, 224, 225, 226, 227, 228, 229, 230, 231, 232, 233, 234, 235, 236, 237, 238, 239,
      240, 241, 242, 243, 244, 245, 246, 247, 248, 249, 250, 251, 252, 253, 254, 255, 256, 257, 258, 259,
      260, 261, 262, 263, 264, 265, 266, 267, 268, 269, 270, 271, 272, 273, 274, 275, 276, 277, 278, 279,
      280, 281, 282, 283, 284, 285, 286, 287, 288, 289, 290, 291, 292, 293, 294, 295, 296, 297, 298, 299,
    ]
    settings:
      model: &large {width: 200, batch_size: 256, learning_rate: 0.0003, steps: 50000, settling_steps: 25000, rollouts: 200}
      repbm: *large
      repb_sde: *large
      fqe: &long_q {steps: 20000, target_rate: 0.1}
      dr: {q: *long_q}
      dualdice: {steps: 50000}
