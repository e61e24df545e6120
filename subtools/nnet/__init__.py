"""Encoders, poolings and losses. Frames are [batch, time, channel] throughout."""
