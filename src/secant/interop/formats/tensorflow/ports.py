"""The names of ops' outputs. A function refers to a value as "node:output:index", and no file says their order."""

# Ops with one output, or one list of outputs, need no entry.
_OPS_BY_OUTPUTS = {
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3": (
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
    ),
    "values indices": "TopK TopKV2 ApproxTopK",
    "y idx count": "Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2",
    "out idx": "ListDiff",
    "output argmax": "MaxPoolWithArgmax",
    "selected_indices valid_outputs": "NonMaxSuppressionV4",
    "selected_indices selected_scores valid_outputs": "NonMaxSuppressionV5",
    "nmsed_boxes nmsed_scores nmsed_classes valid_detections": "CombinedNonMaxSuppression",
    "loss backprop": "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
    "r0 r1": "BroadcastGradientArgs",
    "q r": "Qr",
    "s u v": "Svd",
    "e v": "SelfAdjointEigV2 Eig",
    "lu p": "Lu",
    "sign log_abs_determinant": "LogMatrixDeterminant",
    "indices values shape": "StringSplit StringSplitV2",
    "ngrams ngrams_splits": "StringNGrams",
    "row_splits char_values char_to_byte_starts": "UnicodeDecode UnicodeDecodeWithOffsets",
    "output_indices output_values empty_row_indicator reverse_index_map": "SparseFillEmptyRows",
    "output_indices output_shape": "SparseReshape",
    "output_indices output_values output_shape": "SparseReorder SparseConcat SparseSlice",
    "decoded_indices decoded_values decoded_shape log_probability": "CTCGreedyDecoder",
    "rt_nested_splits rt_dense_values": "RaggedRange",
    "sparse_indices sparse_values sparse_dense_shape": "RaggedTensorToSparse",
    "key counter alg": "StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg",
    "i cs f o ci co h": "LSTMBlockCell BlockLSTM BlockLSTMV2",
    "r u c h": "GRUBlockCell",
    "output_false output_true": "Switch",
    "output value_index": "Merge",
    "handle flow": "TensorArrayV3",
    "value lengths": "TensorArrayConcatV3",
    "tensor lengths": "TensorListConcat TensorListConcatV2",
    "output_handle tensor": "TensorListPopBack",
    "keys values": "LookupTableExport LookupTableExportV2",
}

PORTS = {op: outputs.split() for outputs, ops in _OPS_BY_OUTPUTS.items() for op in ops.split()}
