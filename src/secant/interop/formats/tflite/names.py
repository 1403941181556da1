"""What both the format's record and its reader refer to. The record imports nothing else until a file is opened."""

BUNDLE_START = rb"\0{0,3}PK\x03\x04"  # zeros in front align the first member

# The ops of the nodes that the reader adds
IDENTITY, SPARSE, DEQUANTIZE, QUANTIZE = "<identity>", "<sparse>", "<dequantize>", "<quantize>"
SET_ITEM = "<set item>"
