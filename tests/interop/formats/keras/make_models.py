"""Saves small random models with the real Keras, beside their inputs and its results.

    python make_models.py keras|tf_keras FOLDER [CASE…]

It needs TensorFlow, so no test runs it. test_keras_models.py checks those of its results that are in models.zip, or
all in the folder that KERAS_MODELS names.
"""

import importlib
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
L, IS_3 = keras.layers, sys.argv[1] == "keras"
rng = np.random.default_rng(0)
FIRST = {"data_format": "channels_first"}


def floats(*shape):
    return rng.normal(size=(2, *shape)).astype(np.float32)


def convolutions():
    def build(a, b, c):
        return [
            L.Conv1D(2, 3, padding="causal", dilation_rate=2, activation="relu")(a),
            L.Conv1D(4, 2, strides=2, padding="same", groups=2, use_bias=False)(a),
            L.Conv2D(2, (2, 3), strides=(2, 1), padding="same")(b),
            L.Conv3D(2, 2, padding="same")(c),
            L.DepthwiseConv1D(2, depth_multiplier=2)(a),
            L.DepthwiseConv2D(3, strides=2, padding="same", depth_multiplier=2)(b),
            L.SeparableConv1D(3, 2, dilation_rate=2)(a),
            L.SeparableConv2D(3, 2, padding="same", depth_multiplier=2)(b),
            L.Conv1DTranspose(2, 2, strides=3)(a),
            L.Conv1DTranspose(2, 2, strides=3, padding="same")(a),
            L.Conv2DTranspose(2, 3, strides=2, padding="same")(b),
            L.Conv2DTranspose(2, 3, dilation_rate=1 if IS_3 else 2)(b),  # Keras 3 cannot dilate it on a CPU
            L.Conv2DTranspose(2, (3, 4), strides=2, padding="same", output_padding=(0, 1))(b),
            L.Conv2DTranspose(2, 3, strides=2, output_padding=1)(b),
            L.Conv3DTranspose(2, 2, strides=2)(c),
        ]

    return build, [floats(7, 4), floats(5, 6, 3), floats(3, 4, 3, 2)]


def shapes():
    def build(a, b, c):
        results = [L.Flatten(**FIRST)(b), L.Reshape((-1, 2))(a), L.Permute((2, 1, 3))(b)]
        for rank, x in enumerate((a, b, c), 1):
            for kind in ("MaxPooling", "AveragePooling"):
                results += [
                    getattr(L, f"{kind}{rank}D")(3, 2, "same")(x),
                    getattr(L, f"Global{kind}{rank}D")(**FIRST)(x),
                ]
            margins = ((1, 0), (0, 2), (1, 1))[:rank] if rank > 1 else (1, 2)
            results += [getattr(L, f"{kind}{rank}D")(margins)(x) for kind in ("ZeroPadding", "Cropping")]
            results.append(getattr(L, f"UpSampling{rank}D")(2)(x))
        # TensorFlow rounds a bicubic position to a 1024th, so only powers of two compare exactly.
        results += [L.UpSampling2D((2, 3), interpolation="bilinear")(b), L.UpSampling2D(4, interpolation="bicubic")(b)]
        return [*results, L.RepeatVector(2)(L.GlobalMaxPooling1D()(a)), L.ZeroPadding2D(1, **FIRST)(b)]

    return build, [floats(7, 4), floats(5, 6, 3), floats(3, 4, 3, 2)]


def activations():
    names = "elu exponential gelu hard_sigmoid linear mish relu selu sigmoid softmax softplus softsign swish tanh"
    if IS_3:
        names += " celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6 soft_shrink"
        names += " sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"

    def build(x):
        layers = [*map(L.Activation, names.split()), L.ReLU(1.5, 0.1, 0.5), L.ReLU(6.0), L.LeakyReLU(0.1), L.ELU(0.5)]
        layers += [L.PReLU(shared_axes=[1]), L.Softmax(1), L.Softmax([1, 2]), L.Dense(2, activation=L.LeakyReLU(0.1))]
        return [layer(x) for layer in layers + ([] if IS_3 else [L.ThresholdedReLU(0.5)])]

    return build, [3 * floats(3, 4)]


def norms():
    def build(x, y):
        adapted = L.Normalization()
        adapted.adapt(floats(3, 4))
        layers = [L.BatchNormalization(), L.BatchNormalization(1, scale=False), L.LayerNormalization(center=False)]
        layers += [L.LayerNormalization([1, 2]), L.LayerNormalization(1), L.GroupNormalization(2), adapted]
        layers += [L.UnitNormalization(), L.Normalization(mean=[1, 2, 3, 4], variance=[1, 2, 3, 4], invert=True)]
        layers += [L.EinsumDense("abc,cde->abde", (3, 2, 5), bias_axes="d"), L.GroupNormalization(-1, axis=1)]
        layers += [L.RMSNormalization(), L.LayerNormalization(rms_scaling=True)] if IS_3 else []
        merges = [L.Add(), L.Subtract(), L.Multiply(), L.Average(), L.Maximum(), L.Minimum(), L.Concatenate(1)]
        merges += [L.Dot(2), L.Dot((1, 1), normalize=True)]
        return [layer(x) for layer in layers] + [layer([x, y]) for layer in merges]

    return build, [floats(3, 4), floats(3, 4)]


def preprocessing():
    def build(x, ids):
        layers = [L.Rescaling(0.5, 1), L.Resizing(4, 9), L.Resizing(4, 9, "nearest"), L.CenterCrop(2, 3)]
        layers += [L.Resizing(3, 3, crop_to_aspect_ratio=True), L.CenterCrop(8, 8), L.RandomFlip(), L.RandomZoom(0.2)]
        layers += [L.RandomRotation(0.2), L.RandomTranslation(0.1, 0.1), L.RandomContrast(0.1), L.Dropout(0.5)]
        layers += [L.RandomBrightness(0.1), L.SpatialDropout2D(0.5), L.GaussianNoise(1), L.GaussianDropout(0.5)]
        layers += [L.AlphaDropout(0.5), L.Discretization([0.0, 1.0]), L.ActivityRegularization(0.1)]
        return [layer(x) for layer in layers] + [L.CategoryEncoding(4, mode)(ids) for mode in ("count", "multi_hot")]

    return build, [floats(5, 6, 3), np.array([[0, 1, 1], [3, 2, 0]], np.int32)]


def recurrent():
    def build(ids, frames):
        x = L.Embedding(5, 3, mask_zero=True)(ids)
        y, *state = L.LSTM(2, return_sequences=True, return_state=True, recurrent_activation="hard_sigmoid")(x)
        return [
            *state,
            L.LSTM(2, go_backwards=True, return_sequences=True)(y, initial_state=state),
            L.GRU(2, reset_after=False)(L.TimeDistributed(L.Dense(2, "tanh"))(x)),
            L.SimpleRNN(2, use_bias=False, go_backwards=True)(x),
            *L.Bidirectional(L.GRU(2, return_sequences=True, return_state=True))(x),
            L.Bidirectional(L.LSTM(2), "ave")(x),
            *L.Bidirectional(L.SimpleRNN(2, return_sequences=True), None)(x),
            L.RNN([L.GRUCell(3), L.LSTMCell(2)], go_backwards=True, return_sequences=True)(x),
            L.RNN(L.SimpleRNNCell(2))(x),
            L.ConvLSTM2D(2, 2, strides=2, padding="same", return_sequences=True, go_backwards=True)(frames),
            L.TimeDistributed(keras.Sequential([L.Conv2D(2, 2), L.BatchNormalization(), L.Flatten()]))(frames),
        ]

    return build, [np.array([[1, 0, 2, 3, 0], [0, 4, 4, 1, 2]], np.int32), floats(3, 4, 4, 2)]


def masks():
    def build(a, b):
        x, y = L.Masking()(a), L.Masking()(b)
        merges = [L.Add(), L.Multiply(), L.Maximum(), L.Concatenate(), L.Concatenate(1)]
        results = [layer([x, y]) for layer in merges] + [L.Add()([x, b]), L.Concatenate()([x, b]), x * 2 + 1]
        results += [L.Conv1D(2, 1)(x), L.LayerNormalization()(x), L.Rescaling(2, 1)(x)]
        results += [L.Attention()([x, y]), L.AdditiveAttention()([x, y])]
        z = L.Masking()(L.Permute((1, 2))(a))  # a tensor of its own, since attention takes its mask away
        attended = L.MultiHeadAttention(2, 3)(z, z)
        results += [attended, L.Add()([z, attended])]
        return results + [L.GlobalAveragePooling1D()(result) for result in results]

    live = np.array([[[1, 0, 1, 0], [1, 1, 1, 0]], [[1, 1, 0, 0], [0, 1, 1, 1]]], np.float32)[..., None]
    return build, [floats(4, 4) * live[0], floats(4, 4) * live[1]]


def attention():
    def build(q, v, k, image, visible):
        return [
            *L.MultiHeadAttention(2, 3, 2, output_shape=5)(q, v, k, return_attention_scores=True),
            L.MultiHeadAttention(2, 3, use_bias=False)(q, q, use_causal_mask=True),
            L.MultiHeadAttention(1, 3)(query=q, value=v, key=k, attention_mask=visible),
            L.MultiHeadAttention(2, 2)(image, image),
            L.MultiHeadAttention(2, 2, attention_axes=2)(image, image),
            L.Attention(use_scale=True, score_mode="concat")([q, v, k]),
            L.Attention(use_scale=True)([q, q], use_causal_mask=True),
            L.AdditiveAttention(use_scale=False)([q, v]),
            *([L.GroupQueryAttention(3, 4, 2)(q, v)] if IS_3 else []),
        ]

    return build, [floats(3, 4), floats(5, 4), floats(5, 4), floats(2, 3, 4), floats(3, 5) > -0.5]


def nested():
    def build(a, b):
        start = keras.Input((4,), name="start")
        frozen = L.Dense(4, name="frozen", trainable=False)(L.BatchNormalization(name="norm")(start))
        body = keras.Model(start, [L.Dense(4, "relu", name="last")(frozen), frozen], name="body")
        head = keras.Sequential(
            [keras.Input((4,)), L.Dense(3, name="first"), L.Dense(2, "softmax", name="out")], name="head"
        )
        shared = L.Dense(4, name="shared")
        return [head(body(shared(shared(a)))[0]), head(body(b)[1])]

    return build, [floats(4), floats(4)]


def operations():
    def build(x, y):
        results = [
            x + y,
            2 - x,
            x * y / 3,
            -x,
            x[:, 1:, ::2],
            x[..., 0],
            x[:, None],
            x**2,
            abs(x),
            x[..., ::-1] - tf.constant([1.0, 2, 3, 4]),
        ]
        if IS_3:
            o = keras.ops
            results += [o.mean(x, 1, keepdims=True), o.concatenate([x, y], 1), o.reshape(x, (-1, 12)), o.max(x, 1)]
            results += [x @ o.transpose(y, (0, 2, 1)), o.cast(x > 0, "float32"), o.clip(x, 0, 1), *o.split(x, 2, 2)]
            results += [
                o.gelu(x),
                o.softmax(x),
                o.stack([x, y], 1),
                o.where(x > 0, x, y),
                o.squeeze(o.expand_dims(x, 1), 1),
            ]
            return [
                *results,
                o.pad(x, ((0, 0), (1, 1), (0, 0))),
                o.einsum("abc,adc->abd", x, y),
                keras.activations.relu(x),
            ]
        results += [tf.reduce_mean(x, 1, keepdims=True), tf.concat([x, y], 1), tf.reshape(x, (tf.shape(x)[0], 12))]
        results += [tf.matmul(x, y, transpose_b=True), tf.cast(x > 0, tf.float32), tf.clip_by_value(x, 0, 1)]
        results += [
            *tf.split(x, [1, -1], 2),
            tf.nn.gelu(x),
            tf.nn.softmax(x),
            tf.stack([x, y], 1),
            tf.where(x > 0, x, y),
        ]
        results += [
            tf.squeeze(tf.expand_dims(x, 1), 1),
            tf.pad(x, ((0, 0), (1, 1), (0, 0))),
            tf.transpose(x, (0, 2, 1)),
        ]
        return [*results, tf.nn.bias_add(x, [1.0, 2, 3, 4]), tf.nn.relu(x), tf.math.l2_normalize(x, -1)]

    return build, [floats(3, 4), floats(3, 4)]


class Gain(L.Layer):
    def __init__(self, power=1, **options):
        super().__init__(**options)
        self.power = power

    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:])

    def call(self, x):
        return x * self.gain**self.power

    def get_config(self):
        return super().get_config() | {"power": self.power}


def custom():
    return lambda x: [L.Lambda(lambda x: 2 * x, name="double")(Gain(2, name="gain")(L.Dense(3)(x)))], [floats(4)]


def corners():
    """Casts, TensorFlow's bicubic table, integers that pass through, and boundaries that were learnt."""

    def build(wide, image, counts):
        adapted = L.Discretization(num_bins=4)
        adapted.adapt(floats(50))
        return [
            L.Subtract()([wide, L.Activation("linear")(wide)]),
            L.Flatten()(L.Activation("linear", dtype="float16")(image)),
            L.Resizing(7, 11, interpolation="bicubic")(L.Rescaling(100)(image)),
            L.UpSampling2D(3, interpolation="bicubic")(L.Rescaling(100)(image)),
            L.Dropout(0.5)(counts),
            L.ReLU()(counts),
            L.MaxPooling2D()(counts),
            adapted(image),
        ]

    return build, [floats(3).astype(np.float64) * 1e5 / 3, floats(5, 4, 2), (floats(2, 2, 1) * 9).astype(np.int32)]


def stateful():
    def build(x, y):
        shared = L.SimpleRNN(3, stateful=True, return_sequences=True)
        shallow, deep, alike = shared(x), L.Dense(3)(shared(y)), shared(L.Dense(3)(x))
        return [alike, deep, shallow, shared(shared(y))]

    return build, [floats(2, 3), floats(2, 3)]


def training():
    """Its results are those in training, and then those in inference, which show the running statistics."""

    def build(steps, image):
        limits = {"rmin": 0.8, "rmax": 1.2, "dmax": 0.3}
        return [
            L.TimeDistributed(L.BatchNormalization(momentum=0.7))(steps),
            L.TimeDistributed(L.TimeDistributed(L.BatchNormalization(momentum=0.9)))(image),
            L.BatchNormalization(momentum=0.5)(image),
            L.BatchNormalization(momentum=0.5, axis=2)(image),
            L.BatchNormalization(momentum=0.5, renorm=True, renorm_momentum=0.6)(steps),
            L.BatchNormalization(scale=False, renorm=True, renorm_clipping=limits)(steps),
        ]

    return build, [floats(3, 4), floats(2, 3, 2)]


def pinned():
    """Calls with training=True or False, of which the innermost holds."""

    def build(x):
        def nested(layer=None, **keywords):
            inner = keras.Input((3,))
            return keras.Model(inner, (layer or L.BatchNormalization())(inner, **keywords))

        nearly_all = 1 - 1e-7
        return [
            L.BatchNormalization()(x, training=True),
            L.BatchNormalization(trainable=False)(x, training=True),
            nested()(x, training=True),
            nested(training=True)(x, training=False),
            nested(training=False)(x, training=True),
            L.Dropout(nearly_all)(x, training=True),
            nested(L.Dropout(nearly_all))(x, training=True),
            keras.Sequential([keras.Input((3,)), L.Dropout(nearly_all)])(x, training=True),
        ]

    return build, [floats(3)]


def applications():
    def build(x):
        convnext, inception = (
            importlib.import_module(f"{sys.argv[1]}.src.applications.{name}")
            for name in ("convnext", "inception_resnet_v2")
        )
        y = convnext.StochasticDepth(0.5)(convnext.LayerScale(1e-6, 3)(x))
        return [inception.CustomScaleLayer(0.17)([x, y])]

    return build, [floats(2, 2, 3)]


def lookups():
    def adapted(layer, data):
        layer.adapt(data)
        return layer

    def build(words, ids, texts):
        letters, corpus = ["a", "é", "b c"], ["The cat, the dog.", "A cat's École", "dog eat dog"]
        ranks = L.StringLookup(vocabulary=letters, mask_token="", num_oov_indices=3)(words)
        return [
            L.GlobalAveragePooling1D()(L.Embedding(7, 2, mask_zero=True)(ranks)),
            L.StringLookup(vocabulary=letters, mask_token="", output_mode="count")(words),
            L.StringLookup(vocabulary=letters, output_mode="tf_idf", idf_weights=[0.5, 1, 3])(words),
            L.StringLookup(vocabulary=letters, invert=True)(ids),
            adapted(L.StringLookup(output_mode="multi_hot", max_tokens=6, pad_to_max_tokens=True), letters)(words),
            L.IntegerLookup(vocabulary=[7, 2**40, 1], mask_token=0, num_oov_indices=2)(ids),
            L.IntegerLookup(vocabulary=[7, 9], mask_token=0, invert=True)(ids),
            adapted(L.IntegerLookup(output_mode="one_hot"), [3, 3, 1, 7])(ids[:, :1]),
            L.Hashing(5, mask_value="")(words),
            L.Hashing(4, output_mode="count")(ids),
            adapted(L.TextVectorization(), corpus)(texts),
            adapted(L.TextVectorization(None, "lower", "whitespace", output_sequence_length=4), corpus)(texts),
            L.TextVectorization(split="character", vocabulary=list("École "))(texts),
            adapted(L.TextVectorization(ngrams=2, output_mode="tf_idf"), corpus)(texts),
            L.TextVectorization(None, None, None, vocabulary=letters, output_mode="multi_hot")(words),
        ]

    words, texts = [["a", "", "zebra"], ["b c", "é", "é"]], [["THE dog\tate the cat's école!"], ["École"]]
    return build, [np.array(words), np.array([[1, 0, 2**40], [3, -5, 2]]), np.array(texts)]


def cudnn(on_cpu=False):
    """Only Keras 2 has them. Without a GPU, it runs them by loading their weights into plain layers."""

    def build(x):
        if on_cpu:
            lstm, gru = L.LSTM, L.GRU
        else:
            lstm = importlib.import_module("tf_keras.src.layers.rnn.cudnn_lstm").CuDNNLSTM
            gru = importlib.import_module("tf_keras.src.layers.rnn.cudnn_gru").CuDNNGRU
        y, *state = lstm(2, return_sequences=True, return_state=True)(x)
        both = L.Bidirectional(gru(4, return_sequences=True))(y)
        return [both, lstm(2, go_backwards=True)(both, initial_state=state)]

    return build, [floats(5, 3)]


CASES = [
    corners,
    stateful,
    training,
    pinned,
    convolutions,
    shapes,
    activations,
    norms,
    preprocessing,
    recurrent,
    masks,
    attention,
    nested,
    operations,
    custom,
    applications,
    lookups,
    *([] if IS_3 else [cudnn]),
]

for case in CASES:
    if sys.argv[3:] and case.__name__ not in sys.argv[3:]:
        continue
    build, arrays = case()
    batch = 2 if case is stateful else None
    dtypes = ["string" if x.dtype.kind == "U" else x.dtype.name for x in arrays]
    inputs = [keras.Input(x.shape[1:], batch, dtype=dtypes[n], name=f"x{n}") for n, x in enumerate(arrays)]
    model = keras.Model(inputs, build(*inputs))
    for weight in [] if case is lookups else model.weights:
        name = getattr(weight, "path", weight.name)
        if not name.endswith(("count", "count:0", "summary:0")):
            weight.assign(
                rng.uniform(0.5 if "variance" in name or "stddev" in name else -0.8, 0.8, weight.shape).astype(
                    np.float32
                )
            )
    for layer in model.layers:
        if isinstance(layer, L.Normalization):
            layer.finalize_state()
    stem = Path(sys.argv[2], f"{sys.argv[1]}-{case.__name__}")
    for suffix in (".keras",) if case is lookups else (".keras", ".h5"):  # which has no place for what was adapted
        try:
            model.save(f"{stem}{suffix}")
        except (TypeError, ValueError, NotImplementedError) as error:
            Path(f"{stem}{suffix}").unlink(missing_ok=True)
            print(f"Keras cannot save {stem}{suffix}: {error}")
    if case is cudnn:
        model = keras.Model(inputs, cudnn(on_cpu=True)[0](*inputs))
        model.load_weights(f"{stem}.h5")
    modes = [True, False] if case is training else [False]
    results = tf.nest.flatten([model([tf.constant(x) for x in arrays], training=mode) for mode in modes])
    results = [np.char.decode(y.numpy().astype(bytes)) if y.dtype == tf.string else np.asarray(y) for y in results]
    np.savez(f"{stem}.npz", *results, **{f"x{n}": x for n, x in enumerate(arrays)})
