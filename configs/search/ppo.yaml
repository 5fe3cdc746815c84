# What `rltrain tune` varies when it is given no range. Each is spelled as on the command line.
algo.lr: tag(log, interval(5e-5, 5e-3))
algo.gamma: choice(0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
algo.gae_lambda: interval(0.8, 1.0)
algo.rollout_steps: choice(32, 64, 128, 256, 512)
algo.batch_size: choice(64, 128, 256)
algo.epochs: choice(5, 10, 20)
algo.clip_range: interval(0.1, 0.4)
algo.entropy_weight: tag(log, interval(1e-5, 5e-2))
