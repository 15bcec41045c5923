"""Run directories, checkpoints, `.keras` files and their migrations."""
