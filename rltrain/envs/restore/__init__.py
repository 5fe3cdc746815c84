"""Brings envs back to where a checkpoint left them."""
