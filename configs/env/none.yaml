# No env is chosen yet. An env needs no file here: env=NAME sets the id to NAME.
id: null  # set by env=NAME
