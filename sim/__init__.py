"""Batched environments: built-in tasks, safety-gymnasium, and the user's own robot."""
