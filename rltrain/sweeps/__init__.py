"""The jobs of a sweep, their folder, and the pool of processes that runs them."""
