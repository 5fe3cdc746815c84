# HalfCheetah-v5, with a cost of 1 for each step faster than 3.2096 (env.kwargs.speed_limit).
# Safety-Gymnasium's task is algo.cost_limit=25.
id: HalfCheetahVelocity
