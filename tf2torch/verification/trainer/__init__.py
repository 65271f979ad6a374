"""Compare a generated Trainer with the train ops that it stands for."""
