"""The only package that relies on private names of tf.data. Its tests run on every supported TensorFlow."""
