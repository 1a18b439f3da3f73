entrypoint: tests.integration.trials.test_adaptive_runs:ScoredTrial
resources:
  slots_per_trial: 1
hyperparameters:
  global_batch_size: 4
batches_per_step: 100
searcher:
  name: async_halving
  metric: val_loss
  smaller_is_better: true
  max_length:
    batches: 4
  max_trials: 4
  divisor: 2
  stop_once: false
  num_rungs: 3
perform_initial_validation: false
checkpoint_policy: best
checkpoint_storage:
  type: shared_fs
  save_trial_latest: 2
  save_trial_best: 1
  save_experiment_best: 0
max_restarts: 0
optimizations:
  aggregation_frequency: 1
  average_aggregated_gradients: true
  gradient_compression: false
reproducibility:
  experiment_seed: 0
data:
  scores:
  - - 4
  - - 2
  - - 1
  - - 3
data_layer:
  type: shared_fs
  on_change: rebuild
