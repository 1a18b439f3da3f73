"""References that are made of other references, and copy nothing."""
