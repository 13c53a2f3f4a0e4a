train_cfgs:
  total_steps: 300_000
  vector_env_nums: 32
algo_cfgs:
  steps_per_epoch: 6400
lagrange_cfgs:
  cost_limit: {keep_out: 2, speed: 10}  # steps in the zone, and over the speed limit, in an episode
