"""The ops of the domain `ai.onnx.ml`, which scikit-learn, XGBoost and LightGBM are converted to."""

from secant.interop.formats.onnx.ops.ml import features, linear, maps, svm, trees  # noqa: F401
