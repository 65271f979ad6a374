"""Find the models under a folder, and convert each in a process of its own."""
