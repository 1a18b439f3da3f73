"""Records in memory: their specs, their values and their encoding."""
