# Keep the limit in nearly every episode, and not only on average. Export then checks that share too.
defaults:
  lagrange_cfgs: {max_over_budget_share: 0.05, lagrangian_upper_bound: 50}
  validation_cfgs: {validation_episodes: 256}

SafetyPointGoal1-v0:
  lagrange_cfgs: {lambda_lr: 0.3, lambda_warmup: 0.3}

Safety*Velocity-v1:
  lagrange_cfgs: {max_over_budget_share: 0.01}
