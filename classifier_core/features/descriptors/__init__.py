"""Patch descriptors: LBP, LPQ and HOG."""
