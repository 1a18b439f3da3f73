name: mnist_estimator
entrypoint: model_def:MnistTrial
hyperparameters:
  global_batch_size: 128
  learning_rate: 1e-3
  hidden_units: [256, 128]
resources:
  slots_per_trial: 1
searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
  max_length: {epochs: 3}
min_validation_period: {epochs: 1}
reproducibility:
  experiment_seed: 1
data:
  # A folder that holds the four IDX files of MNIST or Fashion-MNIST, gzipped or not.
  path:
  # Where they are downloaded from when there is no path.
  url: https://storage.googleapis.com/cvdf-datasets/mnist
