"""Making envs, stepping them together and describing their spaces."""
