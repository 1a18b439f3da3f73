name: photos
entrypoint: model_def:PhotoTrial
data: {path: photos}  # A subfolder for each class, as write_photos.py makes them.
hyperparameters: {global_batch_size: 24, image_size: 48}
searcher: {name: single, metric: val_loss, max_length: {epochs: 4}}
reproducibility: {experiment_seed: 1}
