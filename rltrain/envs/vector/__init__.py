"""Many envs behind one interface: in this process, in workers, or batched by the env itself."""
