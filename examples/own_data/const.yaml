name: own data
entrypoint: model_def:OwnDataTrial
hyperparameters: {global_batch_size: 48}
searcher: {name: single, metric: val_loss, max_length: {batches: 300}}
reproducibility: {experiment_seed: 1}
