"""Audio files to mono float32 samples. `decode` is the entry point."""
