# A CNN for every image or grid: each part with two or more axes.
encoder: cnn
memory: null
