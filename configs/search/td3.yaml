# DDPG uses it too.
algo.lr: tag(log, interval(1e-4, 3e-3))
algo.gamma: choice(0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
algo.tau: tag(log, interval(0.002, 0.05))
algo.batch_size: choice(64, 128, 256, 512)
algo.n_step: choice(1, 3, 5)
algo.noise.std: interval(0.05, 0.5)
algo.normalize_obs: choice(false, true)
