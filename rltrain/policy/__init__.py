"""What is saved, loaded and exported: a trained policy and its file."""

from rltrain.policy.trained import Policy, load

__all__ = ["Policy", "load"]
