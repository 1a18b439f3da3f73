"""Starts a trial's ranks as processes and watches them. The launcher itself never loads a framework."""
