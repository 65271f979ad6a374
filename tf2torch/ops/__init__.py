"""What each op is: its TensorFlow names, shape rule, layout and printed form."""
