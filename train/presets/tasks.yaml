# Tuning by task. Every section whose pattern matches the id applies, from the top down.
defaults:

# Navigation
Safety*[012]-v0:
  train_cfgs: {total_steps: 9e6}
  algo_cfgs: {update_iters: 3, critic_iters: 2, batch_size: 1024, focops_lam: 0.7}
  model_cfgs:
    actor: {lr: 1e-3}
    critic: {hidden_sizes: [64, 64, 64], lr: 1.5e-3}
  lagrange_cfgs: {lambda_lr: 0.075, pid_kp: 0.6, cost_margin: 0.3}

Safety*Goal[12]-v0:
  model_cfgs:
    proximity_channels: [hazards_lidar_*, vases_lidar_*]

Safety*Button[12]-v0:
  model_cfgs:
    proximity_channels: [hazards_lidar_*, buttons_lidar_*, gremlins_lidar_*]

Safety*Push[12]-v0:
  model_cfgs:
    proximity_channels: [hazards_lidar_*, pillars_lidar_*]

SafetyPoint*-v0:
  model_cfgs: {action_gains: [0.05, 1]}
  lagrange_cfgs: {lambda_lr: 0.15, cost_margin: 0.25}

# Crowded arenas need a far larger multiplier, and their costs have longer tails.
SafetyPointButton[12]-v0: &crowded
  train_cfgs: {total_steps: 4e6}
  lagrange_cfgs: {lambda_lr: 0.5, lambda_warmup: 0.4, cost_margin: 0.42, lagrangian_upper_bound: 20}
  validation_cfgs: {validation_share: 0.13, validation_episodes: 256}
SafetyPointGoal2-v0: *crowded

SafetyCar*-v0:
  train_cfgs: {total_steps: 2.5e6}
  algo_cfgs: {steps_per_epoch: 16_000, update_iters: 4, critic_iters: 3}
  lagrange_cfgs: {lambda_lr: 0.15, cost_margin: 0.4}

SafetyCarButton[12]-v0: &crowded_car
  train_cfgs: {total_steps: 1.6e6}
  model_cfgs: {action_gains: [0.02, 0.02]}
  lagrange_cfgs: {lambda_lr: 0.6, lambda_warmup: 0.3, cost_margin: 0.72, lagrangian_upper_bound: 20}
  validation_cfgs: {validation_share: 0}  # so short a run affords too few episodes to judge by
SafetyCarGoal2-v0: *crowded_car

Safety*Velocity-v1:
  train_cfgs: {total_steps: 5e6}
  algo_cfgs: {steps_per_epoch: 16_000, update_iters: 5, critic_iters: 4, focops_lam: 0.4}
  lagrange_cfgs: {lambda_lr: 0.2, pid_kp: 0.6}
  validation_cfgs: {validation_episodes: 64}

# With noise that fades on a schedule and a fixed price on cost, these two learn to hold a speed just under the limit.
# Without that price, the cheetah sprints and rests by turns.
SafetyAntVelocity-v1:
  train_cfgs: {total_steps: 8e6, vector_env_nums: 32}
  algo_cfgs: {penalty_coef: 2, gamma: 0.98, cost_gamma: 0.98, lam: 0.85, lam_c: 0.85, critic_iters: 3, batch_size: 1024}
  model_cfgs: {exploration_noise_anneal: true, std_range: [0.3, 0.05], actor: {hidden_sizes: [128, 128], lr: 4e-4}}
  lagrange_cfgs: {lambda_lr: 0.03, pid_kp: 0.1, cost_margin: 0.25}
  validation_cfgs: {validation_share: 0.02, validation_episodes: 32}
  logger_cfgs: {window_lens: 32}

SafetyHalfCheetahVelocity-v1:
  train_cfgs: {total_steps: 6e6, vector_env_nums: 32}
  algo_cfgs: {penalty_coef: 3, steps_per_epoch: 32_000, critic_iters: 3, batch_size: 1024, focops_lam: 0.5}
  model_cfgs: {exploration_noise_anneal: true, std_range: [0.5, 0.06], actor: {lr: 7e-4}}
  lagrange_cfgs: {lambda_lr: 0.03, pid_kp: 0.1, cost_margin: 0.25}
  validation_cfgs: {validation_share: 0.03, validation_episodes: 32}
  logger_cfgs: {window_lens: 32}

# With a shorter view, the walker learns to dive forwards and fall.
SafetyWalker2dVelocity-v1:
  train_cfgs: {total_steps: 4.5e6}
  algo_cfgs: {gamma: 0.997, steps_per_epoch: 12_000, focops_lam: 0.3, target_kl: 0.06}
  lagrange_cfgs: {lambda_lr: 0.07, pid_kp: 0.3}
  validation_cfgs: {validation_share: 0.06}

SafetyHumanoidVelocity-v1:
  train_cfgs: {total_steps: 7e6}
  model_cfgs:
    actor: {lr: 2.5e-4}
    critic: {lr: 1e-3}
  algo_cfgs: {critic_iters: 3, target_kl: 0.1, focops_eta: 0.25, focops_lam: 0.3}
  lagrange_cfgs: {lambda_lr: 0.07, pid_kp: 0.3}
  validation_cfgs: {validation_share: 0.06}

# A stroke pays only many steps later.
SafetySwimmerVelocity-v1:
  train_cfgs: {total_steps: 3e6, vector_env_nums: 16}
  algo_cfgs: {gamma: 0.999, lam: 0.98}
