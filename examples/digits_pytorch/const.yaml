name: digits_pytorch
entrypoint: model_def:DigitsTrial
hyperparameters:
  global_batch_size: 48
  learning_rate: 3e-3
  hidden_units: 128
resources:
  slots_per_trial: 1
searcher:
  name: single
  metric: val_accuracy
  smaller_is_better: false
  max_length: {epochs: 20}
min_validation_period: {epochs: 5}
reproducibility:
  experiment_seed: 1
