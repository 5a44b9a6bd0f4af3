"""Embeddings from frozen pretrained backbones."""
