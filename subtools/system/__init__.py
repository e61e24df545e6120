"""The operating system's side: processes, threads, forks, memory, progress and the installation."""
