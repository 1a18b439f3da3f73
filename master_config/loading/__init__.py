"""From files and options to one validated experiment."""
