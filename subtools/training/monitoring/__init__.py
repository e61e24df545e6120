"""What a run tells its user: train.csv, its curves, and a warning of slow data."""
