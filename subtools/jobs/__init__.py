"""Parallel jobs with Kaldi's JOB=1:N convention, on this machine or in a cluster's queue."""
