"""Makes stored shards available as local files."""
