name: spirals
entrypoint: model_def:SpiralTrial
hyperparameters:
  global_batch_size: 60
  rate: 1e-2
  hidden_units: 32
resources:
  slots_per_trial: 1  # for more with Keras, first run: harness install-horovod
searcher:
  name: single
  metric: val_accuracy
  smaller_is_better: false
  max_length: {epochs: 6}
min_validation_period: {epochs: 2}
reproducibility:
  experiment_seed: 1
