"""tf.data as a source of records, and as a way to read them."""
