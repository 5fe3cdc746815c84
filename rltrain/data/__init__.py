"""What the collector hands to algorithms and logs."""
