"""Records the torch operations of a function, and replays them as native code or CUDA graphs."""
