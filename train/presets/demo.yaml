# A short run for SafetyPointGoal1-v0. The multiplier rises faster, which costs some return.
train_cfgs: {total_steps: 4e6}
lagrange_cfgs: {lambda_lr: 0.4, cost_margin: 0.45}
