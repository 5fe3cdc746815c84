# Pendulum-v1 without its velocity, so that it takes memory or stacked frames.
id: PendulumNoVel-v1
