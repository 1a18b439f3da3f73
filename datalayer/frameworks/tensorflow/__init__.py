"""Reads a stream as a tf.data.Dataset."""
