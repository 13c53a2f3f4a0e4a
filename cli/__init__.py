"""The `safestep` command."""
