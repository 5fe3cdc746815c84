# Walker2d-v5, with a cost of 1 for each step faster than 2.3415 (env.kwargs.speed_limit).
# Safety-Gymnasium's task is algo.cost_limit=25.
id: Walker2dVelocity
