name: digits-search
entrypoint: model_def:DigitsTrial
hyperparameters:
  global_batch_size: 48
  learning_rate: {type: log, minval: -4, maxval: -1}
  hidden_units: {type: int, minval: 8, maxval: 256}
searcher:
  name: adaptive_asha
  metric: val_accuracy
  smaller_is_better: false
  max_length: {epochs: 20}
  max_trials: 32
min_validation_period: {epochs: 5}
reproducibility:
  experiment_seed: 1
