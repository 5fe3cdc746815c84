algo.lr: tag(log, interval(1e-4, 1e-3))
algo.gamma: choice(0.95, 0.99, 0.995)
algo.q_weight: tag(log, interval(0.3, 10.0))
algo.target_noise: interval(0.05, 0.3)
