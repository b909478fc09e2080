"""The TensorFlow edge."""
