"""Files of Keras 1, of Theano, and of layers that Keras has since dropped."""
