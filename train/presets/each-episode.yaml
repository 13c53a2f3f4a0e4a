# Keep the limit in nearly every episode, and not only on average. Export then checks that share too.
defaults:
  lagrange_cfgs: {max_over_budget_share: 0.05, lagrangian_upper_bound: 50}
  validation_cfgs: {validation_episodes: 256}

SafetyPointGoal1-v0:
  lagrange_cfgs: {lambda_lr: 0.3, lambda_warmup: 0.3}

Safety*Velocity-v1:
  lagrange_cfgs: {max_over_budget_share: 0.01}

# The share is counted on the explorer's episodes, so its noise must fade. The share swings widely, so gains are low.
SafetyHopperVelocity-v1:
  train_cfgs: {total_steps: 3.5e6, vector_env_nums: 32}
  algo_cfgs: {penalty_coef: 2, critic_iters: 3}
  model_cfgs: {exploration_noise_anneal: true, std_range: [0.5, 0.08]}
  lagrange_cfgs: {lambda_lr: 0.03, pid_kp: 0.1, lambda_warmup: 0.5}
  validation_cfgs: {validation_share: 0.04, validation_episodes: 128}
