algo.lr: tag(log, interval(3e-4, 1e-2))
algo.batch_size: choice(128, 256, 512)
algo.reuse: choice(2, 4, 8, 16)
algo.buffer_size: choice(5_000, 20_000, 100_000)
