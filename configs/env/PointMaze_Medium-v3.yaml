# Roll a ball to a goal in a maze. It needs the package gymnasium-robotics.
id: gymnasium_robotics:PointMaze_Medium-v3
