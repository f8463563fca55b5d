"""JSON: exact numbers, the dialects, and decoding from a stream."""
