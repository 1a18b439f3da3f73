"""The stored format: record specs, codecs, shards and manifests."""
