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
  <<: &crowded  # these need a far larger multiplier, and their costs have longer tails
    train_cfgs: {total_steps: 4e6}
    lagrange_cfgs: {lambda_lr: 0.3, lambda_warmup: 0.8, cost_margin: 0.45, lagrangian_upper_bound: 20}
  model_cfgs:
    proximity_channels: [hazards_lidar_*, buttons_lidar_*, gremlins_lidar_*]

Safety*Push[12]-v0:
  model_cfgs:
    proximity_channels: [hazards_lidar_*, pillars_lidar_*]

Safety*Goal2-v0: *crowded

# The motors saturate far inside the noise, so a cautious policy acts otherwise without it, unless it is weaned.
Safety*Button[12]*: &weaned
  model_cfgs: {exploration_noise_anneal: true, std_range: [0.4, 0.02]}
Safety*Goal2*: *weaned

SafetyCar*:
  train_cfgs: {total_steps: 2.5e6}
  algo_cfgs: {steps_per_epoch: 16_000, update_iters: 4, critic_iters: 3}

SafetyCarGoal1-v0:
  lagrange_cfgs: {lambda_lr: 0.25, lambda_warmup: 0.4, cost_margin: 0.4}

Safety*Velocity-v1:
  train_cfgs: {total_steps: 7e6}
  algo_cfgs: {steps_per_epoch: 16_000, critic_iters: 2}
  lagrange_cfgs: {lambda_lr: 0.07, pid_kp: 0.2}
  validation_cfgs: {validation_episodes: 64}

SafetyHopperVelocity-v1:
  train_cfgs: {total_steps: 3e6}
  algo_cfgs: {priced_cost_adv: true}
  lagrange_cfgs: {lagrangian_multiplier_init: 0.7, lambda_lr: 0.02, pid_kp: 0.1}

SafetyAntVelocity-v1:
  train_cfgs: {total_steps: 6e6}
  algo_cfgs: {update_iters: 6, critic_iters: 3}
  model_cfgs: {std_init: 0.35}
  validation_cfgs: {validation_share: 0.06}
