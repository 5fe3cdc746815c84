algo.lr: tag(log, interval(1e-4, 1e-2))
algo.batch_size: choice(64, 128, 256, 512)
algo.optimizer.weight_decay: tag(log, interval(1e-5, 0.1))
network.hidden: choice([64,64], [256,256], [256,256,256])
