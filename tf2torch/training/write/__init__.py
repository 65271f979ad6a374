"""Write the Trainer, its state and `reset_parameters`."""
