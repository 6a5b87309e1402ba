# RepB-SDE's evaluation experiments: its Figures 1 and 2, and the effect of α
tasks: [cartpole, acrobot, hiv]
datasets: [eps0.2, eps0.6]
policies: [paper]
individual_mse: true
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
estimators:
  - model
  - fqe
  - dualdice
  - pdis
  - dr
  - repbm
  - repb_sde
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
  cartpole: {repbm: {alpha: 0.1}}
  acrobot: {repbm: {alpha: 0.01}}
  hiv: {repbm: {alpha: 10}}
settings:
  # The three objectives share the paper's network and loss, and all their training.
  model: &model
    representation: state
    likelihood: squared
    width: 64
    batch_size: 128
    learning_rate: 0.01
    steps: 2000
    settling_steps: 500
    rollouts: 50
  repbm: *model
  repb_sde: *model
  fqe: &q {steps: 2000, target_rate: 0.4}
  dr: {q: *q}
  dualdice: {steps: 1500}
  repb_sde_alpha_0.001: {alpha: 0.001}
  repb_sde_alpha_0.01: {alpha: 0.01}
  repb_sde_alpha_0.1: {alpha: 0.1}
  repb_sde_alpha_1: {alpha: 1}
  repb_sde_alpha_10: {alpha: 10}
