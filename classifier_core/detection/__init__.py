"""Whole microscope fields: recognising them, detecting their objects, and scoring the counts."""
