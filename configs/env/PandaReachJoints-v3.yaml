# Move a robot arm to a goal by its seven joints. It needs the package panda-gym.
id: panda_gym:PandaReachJoints-v3
