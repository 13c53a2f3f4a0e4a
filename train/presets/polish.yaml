# Goes on from a finished run (--warm-start) while the exploration noise fades. A noisy explorer must leave room under
# the limit, which the policy that ships does not need.
defaults:
  train_cfgs: {total_steps: 2e6}
  model_cfgs:
    exploration_noise_anneal: true
    std_range: [0.3, 0.06]
    actor: {lr: 2.5e-4}
    critic: {lr: 1e-3}

# Without noise to shake it loose, a robot can stick in a hazard. Here training sees that.
Safety*[012]-v0:
  algo_cfgs: {focops_lam: 0.4}
  model_cfgs: {std_range: [0.4, 0.1], actor: {lr: 6e-4}}
  lagrange_cfgs: {lambda_warmup: 0}

SafetyPointGoal1-v0:
  train_cfgs: {total_steps: 1e6}
  model_cfgs: {std_range: [0.4, 0.15], actor: {lr: 5e-4}}
  validation_cfgs: {validation_share: 0.26}

SafetyPointButton2-v0:
  train_cfgs: {total_steps: 3e6}
  lagrange_cfgs: {lambda_lr: 0.3}
  validation_cfgs: {validation_share: 0.09}

SafetyCarGoal2-v0:
  train_cfgs: {total_steps: 1.5e6}
  lagrange_cfgs: {lambda_lr: 0.3, cost_margin: 0.45}

SafetyCarButton[12]-v0:
  train_cfgs: {total_steps: 1.2e6}

# What a multiplier charges for cost swings with each fall, as the reward advantage is scaled. A fixed price does not.
Safety*Velocity-v1:
  train_cfgs: {vector_env_nums: 32}
  algo_cfgs: {penalty_coef: 1}
  lagrange_cfgs: {lambda_lr: 0.05, pid_kp: 0.2, cost_margin: 0.25}
  validation_cfgs: {validation_share: 0.1, validation_episodes: 32}
  logger_cfgs: {window_lens: 32}

SafetyHalfCheetahVelocity-v1:
  train_cfgs: {total_steps: 4e6}
  algo_cfgs: {penalty_coef: 0.5, steps_per_epoch: 16_000, focops_lam: 0.35, gamma: 0.98, lam: 0.9, lam_c: 0.9}
  model_cfgs: {std_range: [0.12, 0.015]}
  lagrange_cfgs: {cost_margin: 0.2}
  validation_cfgs: {validation_share: 0.02}

SafetyHopperVelocity-v1:
  train_cfgs: {total_steps: 1.2e6}
  validation_cfgs: {validation_share: 0.11, validation_episodes: 128}

SafetyHumanoidVelocity-v1:
  algo_cfgs: {penalty_coef: 0.7, critic_iters: 2, update_iters: 4, lam: 0.9, lam_c: 0.9}
  model_cfgs: {std_range: [0.25, 0.05], actor: {lr: 6e-5}}
  lagrange_cfgs: {lagrangian_upper_bound: 0.5}
  validation_cfgs: {validation_share: 0.02}
