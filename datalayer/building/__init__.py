"""Running a factory once, and publishing what it gave."""
