"""Data in: reads whatever a factory returns. `registry` lists the kinds."""
