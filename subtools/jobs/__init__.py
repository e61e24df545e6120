"""Parallel jobs with Kaldi's JOB=1:N convention, and the records of finished recipe stages."""
