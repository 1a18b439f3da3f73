"""The stored bytes: shards, manifests and their paths. Only this package imports LMDB."""
