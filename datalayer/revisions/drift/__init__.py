"""Notices that a factory, or something that it uses, has changed since its dataset was built."""
