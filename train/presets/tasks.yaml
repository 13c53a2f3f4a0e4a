# Tuning by task. Every section whose pattern matches the id applies, from the top down.
defaults:

Safety*Goal[12]-v0:
  model_cfgs:
    proximity_channels: [hazards_lidar_*, vases_lidar_*]

Safety*Button[12]-v0:
  model_cfgs:
    proximity_channels: [hazards_lidar_*, buttons_lidar_*, gremlins_lidar_*]

Safety*Push[12]-v0:
  model_cfgs:
    proximity_channels: [hazards_lidar_*, pillars_lidar_*]
