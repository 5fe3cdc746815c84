# CartPole-v1 without its velocities, so that it takes memory or stacked frames.
id: CartPoleNoVel-v1
