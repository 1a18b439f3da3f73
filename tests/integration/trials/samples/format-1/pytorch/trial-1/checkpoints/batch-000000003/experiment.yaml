entrypoint: sample_pytorch:Trial
resources:
  slots_per_trial: 1
hyperparameters:
  global_batch_size: 4
batches_per_step: 100
searcher:
  name: single
  smaller_is_better: true
  max_length:
    batches: 3
perform_initial_validation: false
checkpoint_policy: best
checkpoint_storage:
  type: shared_fs
  save_trial_latest: 2
  save_trial_best: 1
  save_experiment_best: 0
max_restarts: 0
optimizations:
  aggregation_frequency: 2
  average_aggregated_gradients: true
  gradient_compression: false
reproducibility:
  experiment_seed: 0
data: {}
data_layer:
  type: shared_fs
  on_change: rebuild
  host_storage_path: /tmp/samples/storage
