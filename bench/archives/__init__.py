"""The parts of archive.py."""
