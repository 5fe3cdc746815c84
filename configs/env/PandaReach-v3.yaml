# Move a robot arm to a goal. It needs the package panda-gym.
id: panda_gym:PandaReach-v3
