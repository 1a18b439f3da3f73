"""What Keras and Estimator trials share."""
