# Train for what a real robot adds. Export then judges the file under the same, and without.
env_cfgs: {sensor_noise: 0.05, action_delay_steps: [0, 1]}
