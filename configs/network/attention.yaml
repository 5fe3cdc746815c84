# A small transformer over the items of each set, and over the frames of a stack.
encoder: attention
memory: null
