"""From record indices to arrays: checking, mapping and gathering from shards."""
