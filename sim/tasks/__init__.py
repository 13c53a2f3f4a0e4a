"""Safety-Gymnasium's main tasks, written anew on `mujoco.batch`. Their constants are that package's (1.0.0)."""
