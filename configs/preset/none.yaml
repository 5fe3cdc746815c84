# @package _global_
# No preset: only the defaults of each group.
{}
