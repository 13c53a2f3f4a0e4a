"""FOCOPS training."""
