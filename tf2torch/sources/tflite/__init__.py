"""TensorFlow Lite files, translated op by op into a GraphDef."""
