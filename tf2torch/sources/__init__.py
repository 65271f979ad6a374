"""Read any kind of TensorFlow or Keras file into one TfModel."""
