train_cfgs:
  total_steps: 300_000
  vector_env_nums: 32
algo_cfgs:
  steps_per_epoch: 3200
  gamma: 0.95  # goals are a few seconds apart
  cost_gamma: 0.95
model_cfgs:
  actor: {lr: 2e-3}
lagrange_cfgs:
  cost_limit: {keep_out: 2, speed: 10}  # in an episode: steps in the zone, and steps over the speed limit
