"""From a checkpoint alone to a model that predicts quickly, or to an ONNX file."""
