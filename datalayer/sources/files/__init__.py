"""Data in from files: Parquet, Arrow, JSON, WebDataset tar, TFRecord and images."""
