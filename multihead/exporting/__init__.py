"""Writes a trained model as an ONNX graph, or as a folder for transformers."""
