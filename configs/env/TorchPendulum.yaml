# An example of a batched env whose tensors stay on their device.
id: rltrain.envs.torch_pendulum:TorchPendulum
