entrypoint: tests.support.scripted:ScriptedTrial
hyperparameters:
  global_batch_size: 4
  api_key: dummy-old-key
  source: postgresql://me:dummy-old-password@db/x
  augment: no
  gpus: 0,1
searcher: {metric: val_accuracy, max_length: {batches: 2}}
data: {api_token: dummy-old-token}
