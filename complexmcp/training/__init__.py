"""The sandbox as a training ground: Gymnasium, TRL, Inspect, and fine-tuning data."""
