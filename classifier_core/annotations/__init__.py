"""Bounding boxes: their geometry, and the COCO, VOC and YOLO formats."""
