"""Encode the input files of the core's tests, and read their output files."""

import csv
import io

import tifffile


def encode_tiff(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, **options)
    return buffer.getvalue()


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))
