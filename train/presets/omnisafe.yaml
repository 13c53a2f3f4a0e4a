# OmniSafe 0.5.0's FOCOPS defaults, where they differ from ours or from a task's preset.
train_cfgs:
  total_steps: 10_000_000
  torch_threads: 16
  vector_env_nums: 1
algo_cfgs:
  steps_per_epoch: 20_000
  update_iters: 40
  critic_iters: null
  batch_size: 64
  target_kl: 0.02
  focops_lam: 1.5
  focops_eta: 0.02
  entropy_coef: 0
  penalty_coef: 0
  use_critic_norm: true
  gamma: 0.99
  cost_gamma: 0.99
  lam: 0.95
  lam_c: 0.95
model_cfgs:
  std_init: 1
  action_gains: []
  proximity_channels: []
  exploration_noise_anneal: false
  std_range: [0.5, 0.1]
  actor: {hidden_sizes: [64, 64], activation: tanh, lr: 3e-4}
  critic: {hidden_sizes: [64, 64], activation: tanh, lr: 3e-4}
lagrange_cfgs:
  cost_margin: 0
  lambda_optimizer: Adam
  lambda_lr: 0.035
  lambda_warmup: 0
  pid_kp: 0.1  # the default of its CPPOPID
  lagrangian_multiplier_init: 0.001
  lagrangian_upper_bound: 2
validation_cfgs:
  validation_share: 0
logger_cfgs:
  window_lens: 100
