"""The launcher behind `hydra/launcher=sweepery`. It uses only Sweepery's public names."""
