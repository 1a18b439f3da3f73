name: spark_digits
entrypoint: model_def:ParquetTrial
data:
  path: digits-parquet  # what write_parquet.py wrote
hyperparameters:
  global_batch_size: 48
  learning_rate: 1e-2
resources:
  slots_per_trial: 2
searcher:
  name: single
  metric: val_accuracy
  smaller_is_better: false
  max_length: {epochs: 6}
reproducibility:
  experiment_seed: 1
