"""Makes one ONNX graph of a network. Only `tracing` needs Paddle, and only `contract` is needed to run the graph."""
