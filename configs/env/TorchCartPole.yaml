# CartPole-v1 on tensors. A whole round of it runs as one compiled call.
id: rltrain.envs.torch_cartpole:TorchCartPole
