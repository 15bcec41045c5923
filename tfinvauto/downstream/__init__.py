"""Evaluates a user's task model on translated images (InvAuto Sec. 5.2)."""
