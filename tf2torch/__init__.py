"""Convert trained TensorFlow models into readable, trainable PyTorch modules."""
