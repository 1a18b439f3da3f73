"""Small tools that know nothing of datasets."""
